"""What the page's server does for one tick: read the file, analyse it, and draw the figure."""

import fastrel as fr
from benchmarks.harness import Job, case, scratch


@case("app: a tick, 20 items, 2,000 people")
def tick() -> Job:
    from fastrel._app import jobs, sources  # needs matplotlib, which `.ci/gpu` does without

    answers = fr.simulate.items(2000, 20, responses="likert", missing=0.01).data
    source = sources.example(answers, "answers.csv", scratch().name)
    return Job(lambda: jobs.Job("scale", source, {"items": list(answers)}).run().figure(), seconds=0.5)
