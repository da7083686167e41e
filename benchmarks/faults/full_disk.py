"""The database and the files are on a small disk in memory, which fills. Mounting it needs root."""

import secrets
import shutil
import subprocess
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress

from benchmarks.faults.audit import audit
from benchmarks.faults.traffic import DECIDE, Counts, Traffic, finished_jobs, open_shop
from tests.backends import Postgres
from tests.server import Server
from tests.service.conftest import shop_spec, shop_table


@contextmanager
def small_disk(path):
    path.mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", path], check=True, capture_output=True
    )
    try:
        yield path
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


def fill(disk, leaving):
    with (disk / "ballast").open("wb", buffering=0) as file, suppress(OSError):
        while (spare := shutil.disk_usage(disk).free - leaving) > 0:
            file.write(bytes(min(spare, 2**20)))


def full_disk(folder, count=10):
    """Each round leaves a little more room, so that the writes fail at another step."""
    with ExitStack() as stack:
        # PostgreSQL's user must be able to reach it.
        folder.chmod(0o711)
        disk = stack.enter_context(small_disk(folder / "disk"))
        url = (
            stack.enter_context(Postgres(within=disk)).database_for(folder)
            if Server.postgres
            else ""
        )
        server = stack.enter_context(
            Server(folder, "--workers", "2", data_dir=disk / "data", database_url=url)
        )
        dataset, table, answers = open_shop(server), shop_table(2_000), []
        rows, users = {dataset: shop_table(100).height}, {}
        with Traffic(server, lambda _: DECIDE, 50, keep_alive=False) as traffic:
            for turn in range(count):
                fill(disk, leaving=turn * 900_000 // count)
                answers.append(
                    uploaded := server.post("/datasets?filename=t.csv", content=table.write_csv())
                )
                rows |= {uploaded.json()["id"]: table.height} if uploaded.is_success else {}
                answers.append(queued := server.post("/jobs", json=shop_spec(dataset, "shop")))
                if queued.is_success:
                    server.get(f"/jobs/{queued.json()['id']}?wait=3")
                for n in range(500):
                    features = {"noise": secrets.token_hex(4_000)}
                    answers.append(server.put(f"/users/{turn}-{n}", json={"features": features}))
                    if not answers[-1].is_success:
                        break
                    users[f"{turn}-{n}"] = features
                answers.append(server.get("/models/shop"))
                (disk / "ballast").unlink()
                finished_jobs(server)
        server.run("/jobs", **shop_spec(dataset, "shop"))
        jobs = finished_jobs(server)
        causes = Counter(answer.json()["code"] for answer in answers if not answer.is_success)
        causes.update(job["error"]["code"] for job in jobs if job["error"])
        accepted = {answer.json()["id"] for answer in answers if answer.status_code == 202}
        damage = audit(server, rows, accepted, users)
    return Counts(
        {
            "times filled": count,
            "refusals as disk_full": causes.pop("disk_full", 0),
            "other causes": dict(causes),
        },
        {"failed decisions": traffic.failures, "errors that hid the cause": causes.total()}
        | damage,
    )
