// Calibrate, wait for the job and predict, with a client from @hey-api/openapi-ts.
// COVERSET_KEY=... npx tsx calibrate-and-predict.ts ADDRESS MODEL ARCHIVE IMAGE
import { openAsBlob } from "node:fs";
import { answer, finished } from "./answers";
import { calibrate, predict } from "./client";
import { client } from "./client/client.gen";

const [baseUrl, model, archive, image] = process.argv.slice(2);
client.setConfig({ baseUrl, auth: process.env.COVERSET_KEY });

await finished(calibrate({ path: { model }, body: { archive: await openAsBlob(archive) } }));

const body = { image: await openAsBlob(image) };
const prediction = await answer(predict({ path: { model }, query: { coverage: ["0.9"] }, body }));
console.log(prediction.decision, ...prediction.prediction_set);
