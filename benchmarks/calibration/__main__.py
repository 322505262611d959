"""Print the tables in docs/calibration.md.

Usage, in benchmarks/: python -m calibration [PART...] [--trec DIRECTORY] [--bing FILE]. The parts
are paired, split, exposures, shadow, gate, ramp and forward. DIRECTORY holds topic-by-system score
matrices like adhoc5_ap.csv, and FILE is January 2020 of the Bing Coronavirus Query Set; all other
data is simulated.
"""

import argparse
from importlib import import_module

from calibration import measure_rates

parser = argparse.ArgumentParser()
parser.add_argument(
    "parts",
    nargs="*",
    default=["paired", "split", "exposures", "shadow", "gate", "ramp", "forward"],
)
parser.add_argument("--trec")
parser.add_argument("--bing")
arguments = parser.parse_args()


def print_row(title, naive, false_win_rates, power):
    cells = (
        title,
        f"{false_win_rates[0]:.1%}",
        f"{power[0]:.0%}",
        naive,
        f"{false_win_rates[1]:.1%}",
        f"{power[1]:.0%}",
    )
    print(f"| {' | '.join(cells)} |", flush=True)


for part in arguments.parts:
    module = import_module(f"calibration.{part}")
    if part == "forward":
        module.main(arguments.bing)
        continue
    if part in ("exposures", "gate", "ramp"):
        module.main()
        continue
    print("| Data | False wins | Power | Naive method | Its false wins | Its power |")
    print("|---|--:|--:|---|--:|--:|")
    for title, trec_case in (
        module.TREC_CASES.items() if part == "paired" and arguments.trec else ()
    ):
        print_row(title, "t-test", *module.measure_trec_rates(arguments.trec, *trec_case, 20_000))
    for case in module.CASES:
        print_row(case.title, case.naive_method, *measure_rates(case))
    print()
    if part == "split":
        import_module("calibration.split_guards").main()
