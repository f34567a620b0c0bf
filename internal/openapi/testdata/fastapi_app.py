"""Prints fastapi.json: python fastapi_app.py > fastapi.json"""
import datetime
import enum
import json
import uuid
from typing import Annotated, Literal

from fastapi import FastAPI, Form, Header, Query, Response, UploadFile
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field

app = FastAPI(title="Toolbox")


class Units(str, enum.Enum):
    metric = "metric"
    imperial = "imperial"


class Forecast(BaseModel):
    city: str = Field(examples=["Lisbon"])
    celsius: float = Field(examples=[21.5])


class Node(BaseModel):
    label: str
    children: list["Node"] = []
    parent: "Node | None" = None


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(gt=3, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]


class Visit(BaseModel):
    pet: Cat | Dog = Field(discriminator="kind")
    day: datetime.date
    note: str | None
    place: tuple[float, float]


@app.get("/weather/{city}", tags=["weather"], openapi_extra={"x-price": 0.05})
def weather(city: str, units: Units, days: Annotated[int | None, Query(examples=[3])] = None) -> Forecast:
    """Tomorrow's weather in a city."""


@app.get("/health", openapi_extra={"x-price": "free"})
def health(): ...


@app.post("/trees")
def tree(root: Node) -> Node: ...


@app.put("/visits/{id}")
def visit(id: uuid.UUID, visit: Visit, x_clinic: Annotated[str, Header()]): ...


@app.post("/scans")
def scan(photo: UploadFile, pages: list[UploadFile], language: Annotated[str, Form()]): ...


@app.post("/notes")
def note(text: Annotated[str, Form(min_length=10)]): ...


@app.get("/charts/{name}.png", responses={200: {"content": {"image/png": {}}}})
def chart(name: str): ...


@app.get("/ticks", response_class=StreamingResponse)
def ticks(symbols: Annotated[list[str], Query()]): ...


@app.get("/rates")
def rates(currency: Annotated[str, Query(pattern="^[A-Z]{3}$")]): ...


@app.delete("/cache", status_code=204, response_class=Response)
def clear(): ...


print(json.dumps(app.openapi(), separators=(",", ":")))
