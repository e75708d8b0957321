// Bundles the console into FOLDER, by default `dist`, with the licences of the libraries that went into it.

import { readFileSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const outdir = process.argv[2] ?? "dist";
const { metafile } = await build({
  entryPoints: { app: "src/main.tsx" },
  outdir,
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2023",
  legalComments: "none",
  metafile: true,
  preserveSymlinks: true,
});
const folders = Object.keys(metafile.inputs).flatMap(
  (input) => input.match(/^node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? [],
);
const notice = (folder) =>
  `${folder.replace("node_modules/", "")}\n\n${readFileSync(`${folder}/LICENSE`, "utf8").trim()}\n`;
writeFileSync(`${outdir}/licenses.txt`, [...new Set(folders)].sort().map(notice).join("\n---\n\n"));
