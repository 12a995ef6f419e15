// Calibrate, wait for the job and predict, with a client from @hey-api/openapi-ts.
// COVERSET_KEY=... npx tsx calibrate-and-predict.ts ADDRESS MODEL ARCHIVE IMAGE
import { openAsBlob } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { calibrate, getJob, predict, type Problem } from "./client";
import { client } from "./client/client.gen";

const [baseUrl, model, archive, image] = process.argv.slice(2);
client.setConfig({ baseUrl, auth: process.env.COVERSET_KEY });

function fail(problem: Problem): never {
  console.error(problem.detail ?? problem);
  process.exit(1);
}

async function answer<T>(request: Promise<{ data?: T; error?: Problem }>): Promise<T> {
  const { data, error } = await request;
  return error ? fail(error) : data!;
}

let job = await answer(calibrate({ path: { model }, body: { archive: await openAsBlob(archive) } }));
while (!job.finished_at) {
  await setTimeout(500);
  job = await answer(getJob({ path: { id: job.id } }));
}
if (job.error) fail(job.error);

const body = { image: await openAsBlob(image) };
const prediction = await answer(predict({ path: { model }, query: { coverage: ["0.9"] }, body }));
console.log(prediction.decision, ...prediction.prediction_set);
