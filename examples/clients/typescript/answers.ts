// What both examples need: an answer or an exit, and a job's end.
import { setTimeout } from "node:timers/promises";
import { getJob, type Job, type Problem } from "./client";

function fail(problem: Problem): never {
  console.error(problem.detail ?? problem);
  process.exit(1);
}

export async function answer<T>(request: Promise<{ data?: T; error?: Problem }>): Promise<T> {
  const { data, error } = await request;
  return error ? fail(error) : data!;
}

export async function finished(request: Promise<{ data?: Job; error?: Problem }>): Promise<Job> {
  let job = await answer(request);
  while (!job.finished_at) {
    await setTimeout(500);
    job = await answer(getJob({ path: { id: job.id } }));
  }
  return job.error ? fail(job.error) : job;
}
