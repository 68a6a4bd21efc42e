"""Draws made elsewhere, such as by brms."""

from typing import Any

from phyloformula.design.design import Design
from phyloformula.inference.draws import Draws


def read_draws(design: Design, table: Any) -> Draws:
    raise NotImplementedError
