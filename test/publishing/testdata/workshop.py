"""An API of 30 routes that knows nothing of payments: python workshop.py PORT"""

import base64
import calendar
import colorsys
import datetime
import enum
import hashlib
import math
import statistics
import struct
import sys
import uuid
import zlib
from collections import Counter
from collections.abc import AsyncIterator
from typing import Annotated, Literal

import uvicorn
from fastapi import (
    Body,
    FastAPI,
    Form,
    Header,
    HTTPException,
    Path,
    Query,
    Response,
    UploadFile,
)
from fastapi.responses import PlainTextResponse, StreamingResponse
from pydantic import BaseModel, Field

app = FastAPI(title="Workshop")


def priced(amount: str) -> dict[str, str]:
    return {"x-price": amount}


class Text(BaseModel):
    text: str = Field(min_length=1, examples=["The quick brown fox"])


class Number(BaseModel):
    value: float


class Series(BaseModel):
    values: list[float] = Field(min_length=2, examples=[[1, 2, 4]])


class Point(BaseModel):
    x: float
    y: float


class Polygon(BaseModel):
    corners: list[Point] = Field(min_length=3)


class Tree(BaseModel):
    label: str
    children: list["Tree"] = []


class Upload(BaseModel):
    size: int
    sha256: str


class Scale(str, enum.Enum):
    celsius = "celsius"
    fahrenheit = "fahrenheit"


Word = Annotated[str, Query(min_length=1, examples=["souk"])]
Day = Annotated[datetime.date, Path(examples=["2026-03-14"])]
Natural = Annotated[int, Path(ge=1, le=10_000)]
notes: dict[str, str] = {"welcome": "Hello"}


@app.get("/health", openapi_extra=priced("0"))
def health() -> str:
    return "ok"


@app.post("/files/digest", tags=["files"], openapi_extra=priced("0.05"))
async def digest_file(file: UploadFile) -> Upload:
    """The size and SHA-256 of an uploaded file."""
    content = await file.read()
    return Upload(size=len(content), sha256=hashlib.sha256(content).hexdigest())


@app.get("/swatches/{grey}.png", response_class=Response, responses={200: {"content": {"image/png": {}}}}, openapi_extra=priced("0.0200001"))
def swatch(grey: Annotated[int, Path(ge=0, le=255, examples=[128])]) -> Response:
    """A square PNG image in one shade of grey."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    side = 32
    header = struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    rows = (b"\0" + bytes([grey]) * side) * side
    return Response(b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b""), media_type="image/png")


@app.get("/countdown", response_class=StreamingResponse, responses={200: {"content": {"text/event-stream": {}}}}, openapi_extra=priced("0.003"))
def countdown(start: Annotated[int, Query(ge=1, le=100)] = 3) -> StreamingResponse:
    """A countdown, as server-sent events."""

    async def events() -> AsyncIterator[str]:
        for left in range(start, 0, -1):
            yield f"data: {left}\n\n"

    return StreamingResponse(events(), media_type="text/event-stream")


@app.post("/text/upper")
def upper(body: Text) -> Text:
    """Text in capital letters."""
    return Text(text=body.text.upper())


@app.post("/text/slug")
def slug(body: Text) -> Text:
    """Text as the last part of a URL."""
    return Text(text="-".join(body.text.lower().split()))


@app.post("/text/frequencies")
def frequencies(body: Text) -> dict[str, int]:
    """How often each word occurs."""
    return Counter(body.text.lower().split())


@app.post("/text/lines", response_class=PlainTextResponse)
def sort_lines(text: Annotated[str, Body(media_type="text/plain", examples=["pear\napple"])]) -> str:
    """The lines of a text, sorted."""
    return "\n".join(sorted(text.splitlines()))


@app.post("/text/initials")
def initials(name: Annotated[str, Form(examples=["Stellar Asset Contract"])]) -> Text:
    """The initials of a name, from a form."""
    return Text(text="".join(word[0] for word in name.split()))


@app.get("/text/reverse")
def reverse(word: Word) -> Text:
    """A word spelt backwards."""
    return Text(text=word[::-1])


@app.get("/text/greeting")
def greeting(x_language: Annotated[Literal["en", "fr"], Header()]) -> Text:
    """A greeting in the language that a header names."""
    return Text(text={"en": "Hello", "fr": "Bonjour"}[x_language])


@app.get("/encode/base64")
def encode_base64(word: Word) -> Text:
    """A word in base64."""
    return Text(text=base64.b64encode(word.encode()).decode())


@app.get("/hash/{algorithm}")
def hash_word(algorithm: Literal["sha256", "sha512"], word: Word) -> Text:
    """A word's hash, in hexadecimal."""
    return Text(text=hashlib.new(algorithm, word.encode()).hexdigest())


@app.get("/uuids/{value}/version")
def uuid_version(value: uuid.UUID) -> int | None:
    """The version of a UUID."""
    return value.version


@app.get("/numbers/{n}/divisors")
def divisors(n: Natural) -> list[int]:
    """All divisors of a number."""
    return [d for d in range(1, n + 1) if n % d == 0]


@app.get("/numbers/{a}/gcd/{b}")
def gcd(a: Natural, b: Natural) -> int:
    """The greatest common divisor of two numbers."""
    return math.gcd(a, b)


@app.get("/numbers/sum")
def total(term: Annotated[list[float], Query()]) -> Number:
    """The sum of the terms."""
    return Number(value=sum(term))


@app.post("/series/median")
def median(series: Series) -> Number:
    """The median of a series."""
    return Number(value=statistics.median(series.values))


@app.post("/series/deviation", openapi_extra=priced("0.015"))
def deviation(series: Series) -> Number:
    """The standard deviation of a sample."""
    return Number(value=statistics.stdev(series.values))


@app.post("/shapes/perimeter")
def perimeter(polygon: Polygon) -> Number:
    """The length of a polygon's outline."""
    corners = [(corner.x, corner.y) for corner in polygon.corners]
    return Number(value=sum(map(math.dist, corners, corners[1:] + corners[:1])))


@app.post("/trees/depth")
def depth(tree: Tree) -> int:
    """The depth of a tree."""
    return 1 + max(map(depth, tree.children), default=0)


@app.get("/temperatures/convert")
def convert_temperature(degrees: float, to: Scale) -> Number:
    """A temperature on the other scale."""
    return Number(value=(degrees - 32) / 1.8 if to is Scale.celsius else degrees * 1.8 + 32)


@app.get("/colours/{rgb}/hue")
def hue(rgb: Annotated[str, Path(pattern="^[0-9a-f]{6}$", examples=["ff8800"])]) -> Number:
    """A colour's hue, in degrees."""
    return Number(value=360 * colorsys.rgb_to_hsv(*bytes.fromhex(rgb))[0])


@app.get("/days/{day}/weekday")
def weekday(day: Day) -> Text:
    """The day of the week of a date."""
    return Text(text=calendar.day_name[day.weekday()])


@app.get("/days/between")
def days_between(first: datetime.date, last: datetime.date) -> int:
    """The number of days between two dates."""
    return (last - first).days


@app.get("/years/{year}/leap")
def leap(year: Annotated[int, Path(examples=[2028])]) -> bool:
    """Whether a year is a leap year."""
    return calendar.isleap(year)


@app.get("/notes")
def list_notes() -> list[str]:
    """The names of all notes."""
    return sorted(notes)


@app.get("/notes/{name}")
def read_note(name: Annotated[str, Path(examples=["welcome"])]) -> Text:
    """One note."""
    if name not in notes:
        raise HTTPException(404)
    return Text(text=notes[name])


@app.put("/notes/{name}", status_code=201)
def write_note(name: Annotated[str, Path(examples=["draft"])], body: Text) -> Text:
    """Stores a note."""
    notes[name] = body.text
    return body


@app.patch("/notes/{name}")
def append_to_note(name: Annotated[str, Path(examples=["welcome"])], body: Text) -> Text:
    """Adds to the end of a note."""
    return write_note(name, Text(text=read_note(name).text + body.text))


@app.delete("/notes/{name}", status_code=204)
def delete_note(name: Annotated[str, Path(examples=["draft"])]) -> None:
    """Removes a note, if there is one."""
    notes.pop(name, None)


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
