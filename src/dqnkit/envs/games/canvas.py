"""The few smooth shapes that the games are drawn with. Points are (x, y), in pixels."""

from typing import Any, TypeAlias

import numpy as np

from dqnkit.errors import opencv

Colour: TypeAlias = tuple[int, int, int]

_FRACTION_BITS = 4  # OpenCV takes positions between pixels as fixed-point numbers


def _fixed(points: Any) -> Any:
    return np.rint(np.multiply(points, 2**_FRACTION_BITS)).astype(np.int32)


class Canvas:
    """An RGB image, `pixels`. The background is a colour, or a column of them."""

    def __init__(self, width: int, height: int, background: Any) -> None:
        self._cv2 = opencv()
        self._smooth = {"lineType": self._cv2.LINE_AA, "shift": _FRACTION_BITS}
        self.pixels = np.full((height, 1, 3), background, np.uint8).repeat(width, axis=1)

    def line(self, start: Any, end: Any, colour: Colour) -> None:
        self._cv2.line(self.pixels, _fixed(start), _fixed(end), colour, **self._smooth)

    def box(self, corner: Any, opposite: Any, colour: Colour) -> None:
        corners = _fixed(corner), _fixed(opposite)
        self._cv2.rectangle(self.pixels, *corners, colour, -1, shift=_FRACTION_BITS)

    def disc(self, centre: Any, radius: float, colour: Colour) -> None:
        self._cv2.circle(self.pixels, _fixed(centre), _fixed(radius), colour, -1, **self._smooth)

    def polygon(self, points: Any, colour: Colour) -> None:
        self._cv2.fillPoly(self.pixels, [_fixed(points)], colour, **self._smooth)

    def text(self, text: str, centre: Any, height: int, colour: Colour) -> None:
        """Centred text with a shadow."""
        cv2 = self._cv2
        font, weight = cv2.FONT_HERSHEY_DUPLEX, 2
        scale = cv2.getFontScaleFromHeight(font, height, weight)
        (width, _), _ = cv2.getTextSize(text, font, scale, weight)
        x, y = round(centre[0] - width / 2), round(centre[1] + height / 2)
        for offset, ink in ((2, (24, 36, 48)), (0, colour)):
            place = (x + offset, y + offset)
            cv2.putText(self.pixels, text, place, font, scale, ink, weight, cv2.LINE_AA)
