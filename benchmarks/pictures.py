"""Make the manual's picture of a report: python benchmarks/pictures.py RUN...

Needs Chromium on the PATH, and fails if the page writes to its console.
"""

import argparse
import io
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from PIL import Image, ImageChops

from rllib_ntk.runs.report import write_report

PICTURE = Path(__file__).parents[1] / "docs/images/report.png"
WIDTH, MAX_HEIGHT, MAX_BYTES = 1280, 5000, 200_000
QUIET = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --hide-scrollbars --enable-logging=stderr"
)


def screenshot(html: str) -> Image.Image:
    """The whole page, down to where its content ends."""
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        raise SystemExit("Chromium is not on the PATH. Install it.")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    with tempfile.TemporaryDirectory() as scratch:
        page, shot = Path(scratch, "page.html"), Path(scratch, "page.png")
        page.write_text(html, encoding="utf-8")
        options = [f"--user-data-dir={scratch}/profile", f"--window-size={WIDTH},{MAX_HEIGHT}"]
        command = [browser, *QUIET.split(), *as_root, *options, f"--screenshot={shot}", page.as_uri()]
        log = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stderr
        if messages := [
            line for line in log.splitlines() if ":CONSOLE" in line and "source: chrome://" not in line
        ]:
            raise SystemExit("\n".join(messages))
        image = Image.open(shot).convert("RGB")
    background = Image.new("RGB", image.size, image.getpixel((0, image.height - 1)))
    return image.crop((0, 0, WIDTH, ImageChops.difference(image, background).getbbox()[3] + 28))


def small_png(image: Image.Image) -> bytes:
    for colours in (256, 128, 64, 32):
        file = io.BytesIO()
        image.quantize(colours, Image.Quantize.MAXCOVERAGE, kmeans=2).save(file, "PNG", optimize=True)
        if file.tell() <= MAX_BYTES:
            return file.getvalue()
    raise SystemExit(f"The picture takes over {MAX_BYTES:,} bytes. Leave out more sections with --hide.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, default=PICTURE)
    parser.add_argument("--hide", default="#repeat, footer", help="a CSS selector of what to leave out")
    arguments = parser.parse_args()
    html = write_report(arguments.runs).read_text(encoding="utf-8")
    html = html.replace("</style>", f"{arguments.hide} {{ display: none }}</style>", 1)
    arguments.out.write_bytes(small_png(screenshot(html)))
    print(f"{arguments.out}: {arguments.out.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
