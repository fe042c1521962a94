"""The audit's process. It reads pickled cases from one file, and adds a line to another for each verdict."""

import json
import pickle
import sys
from dataclasses import asdict
from pathlib import Path

from ..outputs import summary
from .cases import Case, Verdict
from .faults import fault_of

#: The time that the steps of all the cases may take, and those of any one.
ALL_SECONDS, CASE_SECONDS = 15.0, 2.0


def main(asked: str, answered: str) -> None:
    cases: list[Case]
    cases, importing = pickle.loads(Path(asked).read_bytes())
    for case in cases:
        try:
            verdict = Verdict(fault=fault_of(case, importing, min(CASE_SECONDS, ALL_SECONDS / len(cases))) or "")
        except (Exception, SystemExit) as error:
            verdict = Verdict(error=summary(error))
        with open(answered, "a") as file:
            print(json.dumps(asdict(verdict)), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
