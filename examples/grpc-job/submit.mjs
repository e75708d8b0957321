// Sends files to Calve as one job, and follows it to its end.
//
//   node submit.mjs URL TABLE FILE...
//
// If the server asks for credentials, put a token in CALVE_TOKEN.

import { createReadStream } from "node:fs";
import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { Jobs, JobState } from "./gen/calve/v1/jobs_pb.js";

const [baseUrl, table, ...files] = process.argv.slice(2);
const jobs = createClient(Jobs, createGrpcTransport({ baseUrl }));
const headers = process.env.CALVE_TOKEN ? { authorization: `Bearer ${process.env.CALVE_TOKEN}` } : {};

// No job starts without `finish`, so a client that fails halfway loads nothing.
async function* parts() {
  yield { part: { case: "request", value: { table, create: true } } };
  for (const file of files) {
    yield { part: { case: "name", value: file } };
    for await (const chunk of createReadStream(file, { highWaterMark: 1 << 20 })) {
      yield { part: { case: "data", value: chunk } };
    }
  }
  yield { part: { case: "finish", value: {} } };
}

try {
  let job = await jobs.submitFiles(parts(), { headers });
  for await (job of jobs.watch({ jobId: job.jobId }, { headers })) {
    console.log(`${JobState[job.state].toLowerCase()}: ${job.rows} rows`);
  }
  if (job.state !== JobState.SUCCEEDED) {
    throw new Error(job.error || "the job did not succeed");
  }
} catch (error) {
  console.error(`error: ${error.message}`);
  process.exitCode = 1;
}
