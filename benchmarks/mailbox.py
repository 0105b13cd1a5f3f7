"""Time and peak memory to search an mbox: python -m benchmarks.mailbox [MEGABYTES...]"""

import random
import sys
import time
from email.message import EmailMessage
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.fresh import in_fresh_process

WORDS = ("meeting", "agenda", "café", "thanks", "report", "quarter", "attached", "schedule")
QUERIES = {"one match": "zeppelin", "all match": "agenda"}


def message(number: int, subject: str = "Notes") -> bytes:
    """Text and HTML, as most mail is; every tenth has an attachment."""
    chance = random.Random(number)
    lines = [" ".join(chance.choices(WORDS, k=12)) for _ in range(30)]
    mail = EmailMessage()
    for hop in range(6):
        mail["Received"] = f"from relay{hop}.example.org by mx.example.org with ESMTPS id {number}"
    mail["From"], mail["To"], mail["Subject"] = "desk@example.org", "me@example.org", subject
    mail["Date"] = "Mon, 4 Jan 2027 10:00:00 +0100"
    mail.set_content("\n".join(lines), cte="quoted-printable")
    html = "".join(f'<p style="margin:0;font-family:sans-serif">{line}</p>' for line in lines)
    mail.add_alternative(html, subtype="html", cte="quoted-printable")
    if number % 10 == 0:
        mail.add_attachment(chance.randbytes(200_000), "application", "pdf", filename="a.pdf")
    return b"From desk@example.org Mon Jan  4 10:00:00 2027\n" + bytes(mail) + b"\n"


def search(path: Path, query: str) -> str:
    from tui.tools.connectors.mail import search_mail

    sys.argv[1:] = [str(path)]
    start = time.perf_counter()
    found = search_mail(query)
    cut = ", and not all was searched" if "Not all was searched" in found else ""
    return f"{time.perf_counter() - start:6.1f} s   {found.split()[0]:>6} found{cut}"


if __name__ == "__main__":
    batch = b"".join(map(message, range(10)))
    for size in map(int, sys.argv[1:] or (100, 1000)):
        with TemporaryDirectory() as scratch:
            path = Path(scratch, "all.mbox")
            with path.open("wb") as mbox:
                mbox.writelines([batch] * (size * 10**6 // len(batch)))
                mbox.write(message(1, "Zeppelin tickets"))
            for label, query in QUERIES.items():
                said, peak = in_fresh_process(search, path, query)
                print(f"{size:>6,} MB {label:<10} peak {peak:4.0f} MiB   {said}")
