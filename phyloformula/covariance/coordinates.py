"""Reads and checks longitudes and latitudes."""

import re

import numpy as np

from phyloformula.covariance.grouping import Grouping
from phyloformula.errors import listing
from phyloformula.ops import Floats
from phyloformula.rlang.nodes import Node

EARTH_RADIUS = 6371.0088  # the mean, in kilometres
SAME_PLACE = 1e-3  # kilometres
LATITUDE = re.compile(r"latitude|(?<![a-z])lat(?![a-z])", re.IGNORECASE)
LONGITUDE = re.compile(r"longitude|(?<![a-z])(lon|long|lng)(?![a-z])", re.IGNORECASE)


def refuse_swapped_names(lon: Node, lat: Node) -> None:
    def seems(node: Node, one: re.Pattern[str], other: re.Pattern[str]) -> bool:
        return bool(one.search(node.text)) and not other.search(node.text)

    if lon == lat:
        raise lat.error(f"{lat} is given as both longitude and latitude. Write matern(lon, lat).")
    if seems(lon, LATITUDE, LONGITUDE) or seems(lat, LONGITUDE, LATITUDE):
        raise lon.error(f"The coordinates look swapped: longitude comes first. Write matern({lat}, {lon}).")


def read_places(lon: Node, lat: Node, grouping: Grouping, start: int = 0) -> Floats:
    """Return the levels from `start` on as points in space, in kilometres from the centre of the Earth."""
    frame, codes = grouping.frame.take(grouping.codes >= start), grouping.codes[grouping.codes >= start] - start
    east, north = frame.numbers(lon), frame.numbers(lat)
    for node, degrees, what, low, high in ((lat, north, "latitude", -90, 90), (lon, east, "longitude", -180, 360)):
        if degrees.ndim > 1:
            raise node.error(f"{node} must be one column of {what}s.")
        if (wrong := ~((low <= degrees) & (degrees <= high))).any():
            could_be_swapped = node is lat and (np.abs(east) <= 90).all() and (np.abs(north) <= 360).all()
            raise node.error(
                f"{node} is {listing(degrees[wrong], quote=False)} in {frame.describe(wrong)}, but a {what} lies "
                f"between {low} and {high}. "
                + (
                    "The coordinates look swapped: longitude comes first."
                    if could_be_swapped
                    else "Give decimal degrees, not projected coordinates."
                )
            )
    east, north = np.radians(east), np.radians(north)
    points = EARTH_RADIUS * np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
    places = points[np.searchsorted(np.flatnonzero(grouping.codes >= start), grouping.first_rows(start))]
    if len(moved := np.unique(codes[np.linalg.norm(points - places[codes], axis=1) > SAME_PLACE])):
        raise lon.error(
            f"The rows of {listing(grouping.levels[start + code] for code in moved)} in {grouping.name} have different "
            "coordinates, but a level has one place. Group by a column of places, or give each level its centre."
        )
    return places
