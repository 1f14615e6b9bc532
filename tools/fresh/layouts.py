"""The standard profiles' files at their public addresses, rebuilt from local copies.

The addresses are written out here, apart from the package's, so that a wrong one is not found.
"""

import hashlib
import io
import tarfile
from dataclasses import dataclass
from pathlib import Path

CARLA = "raw.githubusercontent.com/carla-recourse/cf-data/2d56677095bd11deba5d8e3731f8941b95e0a880"
PMLB = "github.com/EpistasisLab/pmlb/raw/7c1f4bdc00136dc2e55c87fa6b8ba6e8af6d1a68/datasets"
SST = (
    "raw.githubusercontent.com/terne/Being_Right_for_Whose_Right_Reasons/"
    "bbdc49a9d61b54c9948f6fd8c036be4df6f091f1/data/all/SST_annot_after_processing.csv"
)
SAMPLE = "github.com/EliSchwartz/imagenet-sample-images/archive"
SAMPLE_COMMIT = "bc69043e2862758a1906c6a24a792bb28c6bb2ff"
FASHION = "fashion-mnist.s3-website.eu-central-1.amazonaws.com"


@dataclass(frozen=True)
class Served:
    """A file. One whose bytes are not the public ones says how it `differs`, and has a `checksum`
    that replaces the published one. Any other must pass the package's own check."""

    address: str  # host and path
    content: bytes
    differs: str = ""
    checksum: str = ""


def _stand_in(address: str, path: Path, differs: str, algorithm: str = "sha256") -> Served:
    content = path.read_bytes()
    return Served(address, content, differs, hashlib.new(algorithm, content).hexdigest())


def tables(folder: Path) -> list[Served]:
    served = []
    for name in ("adult", "compas", "give_me_some_credit", "heloc"):
        served.append(Served(f"{CARLA}/{name}.csv", (folder / f"{name}.csv").read_bytes()))
    for name in ("irish", "saheart", "wine_quality_white"):
        content = (folder / f"{name}.tsv.gz").read_bytes()
        served.append(Served(f"{PMLB}/{name}/{name}.tsv.gz", content))
    differs = "another project's re-saved copy"
    served.append(_stand_in(f"{PMLB}/titanic/titanic.tsv.gz", folder / "titanic.tsv.gz", differs))
    return served


def imagenet_sample(reduced: Path) -> Served:
    """An archive as GitHub makes it: one folder, with the images and a README side by side."""
    with tarfile.open(reduced) as tar:
        files = {Path(m.name).name: tar.extractfile(m).read() for m in tar if ".JPEG" in m.name}
    checksum = hashlib.sha256(b"".join(files[name] for name in sorted(files))).hexdigest()
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz", compresslevel=1) as tar:
        for name, content in {"README.md": b"# imagenet-sample-images\n", **files}.items():
            member = tarfile.TarInfo(f"imagenet-sample-images-{SAMPLE_COMMIT}/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    differs = "the photographs are reduced to 256 pixels and encoded again"
    return Served(f"{SAMPLE}/{SAMPLE_COMMIT}.tar.gz", archive.getvalue(), differs, checksum)


def fashion_mnist(folder: Path) -> list[Served]:
    kinds = ("images-idx3", "labels-idx1")
    names = [f"{split}-{kind}-ubyte.gz" for split in ("train", "t10k") for kind in kinds]
    differs = "Debian's copy, whose MD5 is not the one in torchvision"
    return [_stand_in(f"{FASHION}/{name}", folder / name, differs, "md5") for name in names]


def everything(data: Path, fashion: Path) -> list[Served]:
    return [
        *tables(data / "tables"),
        _stand_in(SST, data / "text/sst_rationales.csv", "6 of the 22 columns, in another order"),
        imagenet_sample(data / "images/imagenet-1-per-class-256px.tar.gz"),
        *fashion_mnist(fashion),
    ]
