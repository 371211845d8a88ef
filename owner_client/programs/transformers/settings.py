"""The settings that a plan can give `stock:transformers`."""

from typing import Literal

from pydantic import PositiveInt

from orchestrator.confined.stock import StockSettings


class Settings(StockSettings):
    program = "stock:transformers"

    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    batch_size: PositiveInt = 256
    chat_template: Literal["model", "plain"] = "model"
