"""python -m benchmarks.assets: 5,000 small files beside `rclone sync`, and one file of 1 GiB."""

import json
import os
import statistics
import tempfile
from pathlib import Path

from benchmarks.timing import cost_of, gitops, quiet_plane
from tests.support import programs, servers

USER, PASSWORD = "bench", "not-a-real-password"
FILES, REPEATS = 5000, 5


def declare(root: Path, endpoint: str) -> None:
    spec = {"source": {"path": "files"}, "bucket": {"endpoint": endpoint, "name": root.name, "create": True}}
    asset = {"apiVersion": "gitops/v1", "kind": "Asset", "metadata": {"name": root.name}, "spec": spec}
    (root / "files").mkdir(parents=True)
    (root / "asset.json").write_text(json.dumps(asset))


def main() -> None:
    rclone = str(programs.folder(("rclone",)) / "rclone")
    os.environ.pop("AWS_CA_BUNDLE", None)
    os.environ.update(AWS_ACCESS_KEY_ID=USER, AWS_SECRET_ACCESS_KEY=PASSWORD, AWS_EC2_METADATA_DISABLED="true")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        with servers.minio(scratch, USER, PASSWORD) as endpoint, quiet_plane(scratch / "plane") as plane:
            declare(small := scratch / "small", endpoint)
            for number in range(FILES):
                (folder := small / "files" / str(number // 100)).mkdir(exist_ok=True)
                (folder / f"{number}.md").write_text(f"# Page {number}\n" + "Some text.\n" * 200)
            remote = f":s3,provider=Minio,env_auth,endpoint='{endpoint}':theirs"
            commands = gitops("apply", small, plane), [rclone, "sync", "--config=", str(small / "files"), remote]
            ours, theirs = (cost_of(command).seconds for command in commands)
            print(f"First publish: {ours:.1f} s against rclone's {theirs:.1f} s, {theirs / ours:.2f} times as fast")
            runs = [[cost_of(command).seconds for command in commands] for _ in range(REPEATS)]
            ratios, (ours, theirs) = sorted(b / a for a, b in runs), map(statistics.median, zip(*runs, strict=True))
            spread = f"{statistics.median(ratios):.2f} times as fast ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            print(f"Repeat: {ours:.2f} s against rclone's {theirs:.2f} s, {spread}")

            declare(large := scratch / "large", endpoint)
            with (large / "files/large.bin").open("wb") as stream:
                stream.writelines(os.urandom(2**20) for _ in range(1024))
            cost = cost_of([*gitops("apply", large, plane), "--project", "large"])
            print(f"1 GiB: {cost.seconds:.1f} s and {cost.megabytes:.0f} MB")


if __name__ == "__main__":
    main()
