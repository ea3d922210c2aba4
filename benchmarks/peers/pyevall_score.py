"""GOLD RUN OUT: PyEvALL's scores of an EXIST run, and the CPU seconds that they took, as JSON."""

import json
import sys
import time
from pathlib import Path

from pyevall.evaluation import PyEvALLEvaluation

gold, run, out = sys.argv[1:]
values = [row["value"] for row in json.loads(Path(gold).read_text())]
classes = sorted({name for value in values for name in ([value] if isinstance(value, str) else value)} - {"NO"})
if isinstance(values[0], dict):
    metrics = {"ICMSoft": "icm_soft", "ICMSoftNorm": "icm_soft_norm"}
    metrics |= {} if "OBJECTIFICATION" in classes else {"CrossEntropy": "cross_entropy"}
else:
    metrics = {"ICM": "icm", "ICMNorm": "icm_norm", "FMeasure": "f1_official"}
hierarchy = {} if classes == ["YES"] else {"hierarchy": {"YES": classes, "NO": []}}

started = time.process_time()
report = PyEvALLEvaluation().evaluate(run, gold, list(metrics), report="embedded", log_level="none", **hierarchy).report
cpu = time.process_time() - started

cases = {key: report["metrics"][name]["results"]["test_cases"][0] for name, key in metrics.items()}
scores = {key: case.get("classes", {}).get("YES", case["average"]) for key, case in cases.items()}
Path(out).write_text(json.dumps({"cpu": cpu, "scores": scores}))
