"""Average effects on real experiments and surveys, beside their published figures.

python -m benchmarks.real_data DATA_FOLDER
"""

import sys
import time
from pathlib import Path

from benchmarks.ours import server

LALONDE = ["age", "education", "black", "hispanic", "married", "nodegree", "re74", "re75"]
HILLSTROM = {
    "treatment": "segment",
    "control": "No E-Mail",
    "outcomes": ["visit", "conversion", "spend"],
    "features": [
        "recency",
        "history_segment",
        "history",
        "mens",
        "womens",
        "zip_code",
        "newbie",
        "channel",
    ],
    "randomized": True,
}
PENSION = ["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]
STUDIES = {
    "hillstrom/hillstrom.csv.gz": ("visits +0.077 (Mens) and +0.045 (Womens)", HILLSTROM),
    "lalonde/nsw_dw.parquet": (
        "1,794",
        {"treatment": "treat", "outcomes": ["re78"], "features": LALONDE, "randomized": True},
    ),
    "pension401k/401k.csv.gz": (
        "about 7,000 to 9,300",
        {"treatment": "e401", "outcomes": ["net_tfa"], "features": PENSION},
    ),
}


def main() -> None:
    api = server()
    for path, (published, spec) in STUDIES.items():
        file, start = Path(sys.argv[1]) / path, time.perf_counter()
        dataset = api.ok(
            "POST", "/datasets", params={"filename": file.name}, content=file.read_bytes()
        )
        api.run("/jobs", model=file.parent.name, dataset=dataset["id"], **spec)
        version = api.ok("GET", f"/models/{file.parent.name}/versions/1")
        print(f"{path}: {time.perf_counter() - start:.1f} s; published: {published}")
        for verdict in version["verdict"].values():
            print("   ", verdict["summary"])
        print("    warnings:", [warning["code"] for warning in version["warnings"]])


if __name__ == "__main__":
    main()
