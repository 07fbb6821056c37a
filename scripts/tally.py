"""Adds up JUnit reports into one line, and fails unless something passed and nothing failed: tally.py REPORT..."""

import sys
from collections import Counter
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    return "skipped" if case.find("skipped") is not None else "passed"


def cases_in(report: str) -> list[ElementTree.Element]:
    try:
        return list(ElementTree.parse(report).iter("testcase"))
    except ElementTree.ParseError as error:  # A runner that is killed leaves half a report.
        case = ElementTree.Element("testcase", name=f"a report that cannot be read ({error})")
        ElementTree.SubElement(case, "error")
        return [case]


def main(reports: list[str]) -> int:
    counts: Counter[str] = Counter()
    for report in reports:
        for case in cases_in(report):
            result = outcome(case)
            counts[result] += 1
            if result != "passed":
                reason = "".join(f": {note.get('message', '')}" for note in case.iter("skipped"))
                print(f"{result}: {case.get('classname', '')} {case.get('name')}{reason}")
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 0 if counts["passed"] > 0 and counts["failed"] == 0 else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
