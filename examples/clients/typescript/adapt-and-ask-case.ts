// Make a model of whole cases, and post a case to it, with a client from @hey-api/openapi-ts.
// COVERSET_KEY=... npx tsx adapt-and-ask-case.ts ADDRESS NAME LABELLED_ARCHIVE CASE_ARCHIVE
import { randomUUID } from "node:crypto";
import { openAsBlob } from "node:fs";
import { finished } from "./answers";
import { adapt, answerCase } from "./client";
import { client } from "./client/client.gen";

const [baseUrl, name, labelled, archive] = process.argv.slice(2);
client.setConfig({ baseUrl, auth: process.env.COVERSET_KEY });

await finished(adapt({ body: { archive: await openAsBlob(labelled), name, level: "case", coverage: ["0.9"] } }));

// With the same key, it would be safe to send this again after a timeout.
const headers = { "Idempotency-Key": randomUUID() };
const body = { archive: await openAsBlob(archive), reference: "H27-00412" };
const { result } = await finished(answerCase({ path: { model: name }, headers, body }));
if (result?.kind === "case") console.log(result.decision, ...result.prediction_set);
