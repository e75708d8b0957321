// A plan drawn as stages. A stage is the operators between two exchanges of rows, which run as one pipeline.

import type { Row } from "../api";
import { count, counted, duration } from "../text";

/** A row of `information_schema.query_plans`. */
export type Step = Row;

interface Stage {
  steps: Step[];
  inputs: Stage[];
}

const EXCHANGE = /^(Repartition|CoalescePartitions|SortPreservingMerge|Network|Broadcast)/;

/** The steps come from the top down. Each input of a step that has several begins a stage too. */
function stagesOf(steps: Step[]): Stage[] {
  const roots: Stage[] = [];
  const above: { stage: Stage; splits: boolean }[] = [];
  const forks = new Set<number>();
  const parents: number[] = [];
  for (const [index, step] of steps.entries()) {
    const parent = parents[Number(step.depth) - 1];
    if (parent !== undefined && parent !== index - 1) forks.add(parent);
    parents[Number(step.depth)] = index;
  }
  for (const [index, step] of steps.entries()) {
    const parent = above[Number(step.depth) - 1];
    const isExchange = EXCHANGE.test(step.operator ?? "");
    const begins = !parent || parent.splits || (isExchange && parent.stage.steps.length > 0);
    const stage = begins ? { steps: [], inputs: [] } : parent.stage;
    if (begins) (parent?.stage.inputs ?? roots).push(stage);
    stage.steps.push(step);
    above[Number(step.depth)] = { stage, splits: forks.has(index) };
  }
  return roots;
}

const timeOf = (steps: Step[]): number => steps.reduce((sum, step) => sum + Number(step.compute_time ?? 0), 0);

export function Plan({ steps }: { steps: Step[] }) {
  return (
    <div class="plan">
      {stagesOf(steps).map((stage, index) => (
        <Card key={index} stage={stage} total={timeOf(steps)} />
      ))}
    </div>
  );
}

function Card({ stage, total }: { stage: Stage; total: number }) {
  const tasks = stage.steps[0]?.tasks;
  return (
    <div class="stage">
      <section>
        <header>
          <strong>{tasks ? `On workers, in ${counted(tasks, "task")}` : "Stage"}</strong>
          {timeOf(stage.steps) > 0 && (
            <>
              <meter value={timeOf(stage.steps)} max={total} aria-label="Its share of the time" />
              <span>{duration(timeOf(stage.steps))}</span>
            </>
          )}
        </header>
        {stage.steps.map((step, index) => (
          <p key={index}>
            <span>{step.operator}</span>
            <span class="quiet">{step.row_count !== null && counted(step.row_count, "row")}</span>
            {step.table_name && <code>{step.table_name}</code>}
            {step.files_kept !== null && (
              <small>
                {counted(step.files_kept, "file")} kept, {count(step.files_skipped)} pruned
              </small>
            )}
          </p>
        ))}
      </section>
      {stage.inputs.length > 0 && (
        <div class="inputs">
          {stage.inputs.map((input, index) => (
            <Card key={index} stage={input} total={total} />
          ))}
        </div>
      )}
    </div>
  );
}
