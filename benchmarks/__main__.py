"""Runs the named benchmarks, or all of them, each in a process of its own."""

import subprocess
import sys

TITLES = {
    "request_path": "The request path",
    "compare": "Comparing two functions",
    "cases": "Capture, cases and erasing",
    "challengers": "Challengers",
    "rules": "Rule tables",
    "throughput": "Into the store",
    "active_profile": "Inside an ACTIVE call, and several processes",
    "host": "The host",
    "busy_candidate": "A candidate that computes",
    "off_host": "Child processes and Celery",
    "evidence": "Reports, gate and labels",
    "wide_reports": "Many segments, versions and scenarios",
    "costs": "Verdicts in cost",
    "trials": "Trials",
    "loop": "Back-test and weak spots",
    "judge": "Labels that a judge saves",
    "traces": "Traces",
    "dashboard": "Dashboard",
    "scale": "Growth",
    "files": "Files and start-up",
    "providers": "Remote providers and the ledger",
    "local_model": "Local model",
    "cascade": "Cascade",
    "agent_scenarios": "Agent scenarios",
    "long_tasks": "Long tasks",
}


def main(names: list[str]) -> int:
    if unknown := [name for name in names if name not in TITLES]:
        sys.exit(f"unknown benchmark {unknown[0]}; choose from {', '.join(TITLES)}")
    failed = 0
    for name in names or TITLES:
        print(f"\n## {TITLES[name]}\n", flush=True)
        failed |= subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode != 0
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
