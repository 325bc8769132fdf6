"""Measure how much each method improves a real model. Stop it at any time: the same command resumes."""

import argparse
import sys
from pathlib import Path

from openai import OpenAI

from benchmarks.learning import methods, report
from benchmarks.learning.environments import ENVIRONMENTS
from benchmarks.learning.model import Model
from benchmarks.peers import home

METHODS = {
    "none": (report.BASE, methods.NoMemory),
    "retrieval": (report.RETRIEVAL, methods.Retrieval),
    "langmem": ("LangMem", methods.LangMem),
    "lessonbook": ("Lessonbook", methods.Ours),
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.learning", description=__doc__)
    parser.add_argument("--url", required=True, help="an OpenAI-compatible API; a key goes in BENCHMARK_API_KEY")
    parser.add_argument("--model", default="local", help="the model's name, under which its replies are also kept")
    parser.add_argument("--call-tag", default="", help="for llama.cpp: how the model opens a call, such as <tool_call>")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--environments", nargs="+", choices=ENVIRONMENTS, default=list(ENVIRONMENTS))
    parser.add_argument("--cache", type=Path, default=home() / "replies")
    options = parser.parse_args()

    model = Model(options.url, options.model, options.cache, options.call_tag)
    with model.served() as url:
        client = OpenAI(base_url=url, api_key="unused", max_retries=0, timeout=1000)
        scores = [
            measure(*METHODS[method], model, client, ENVIRONMENTS[name])
            for method in options.methods
            for name in options.environments
        ]
    print(report.tables(scores))


def measure(name, kind, model, client, environment) -> report.Score:
    began, method = model.tokens, kind(model, client, environment)
    method.train(environment.tasks("train"))
    learned = model.tokens
    attempts = [method.run(task) for task in environment.tasks("test")]
    print(
        f"{name}, {environment.name}: {sum(one.is_first_try for one in attempts)} of {len(attempts)}", file=sys.stderr
    )
    for point in method.book.lessons() if isinstance(method, methods.Ours) else ():
        print(f"  {point.status}: {point.lesson}", file=sys.stderr)
    return report.Score(name, environment.name, attempts, learned - began, model.tokens - learned)


if __name__ == "__main__":
    main()
