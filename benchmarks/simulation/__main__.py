import argparse
import random
import statistics

from benchmarks.simulation import cases, gain, steady
from benchmarks.simulation.figures import share

CASES = {case.__name__: case for case in (*cases.CASES, steady.steady, steady.steady_bound)}


def summary(values: list[bool | int]) -> str:
    if isinstance(values[0], bool):
        return share(sum(values), len(values))
    return f"median {statistics.median(values):g}, nine in ten up to {sorted(values)[len(values) * 9 // 10]}"


def main() -> None:
    listed = "\n".join(f"{name}: {case.__doc__}" for name, case in CASES.items())
    parser = argparse.ArgumentParser(
        description=f"{gain.__doc__}\nThe other cases, whose standard errors are in brackets too:\n\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("case", nargs="?", choices=["gain", *CASES], default="gain")
    parser.add_argument("--seeds", type=int, default=16, help="number of worlds")
    parser.add_argument("--runs", type=int, default=100, help="for gain, the runs a topic")
    parser.add_argument("--prior", choices=gain.PRIORS, default="standard", help="for gain, the kind of world")
    options = parser.parse_args()
    seeds = range(1000, 1000 + options.seeds)
    if options.case == "gain":
        for line in gain.compare(seeds, options.runs, options.prior):
            print(line, flush=True)
        return
    results = [CASES[options.case](random.Random(seed)) for seed in seeds]
    for name in results[0]:
        print(f"{options.case}, {name}: {summary([result[name] for result in results])}")


if __name__ == "__main__":
    main()
