"""A figure that pyplot does not know of, so that it shows once in a notebook and is freed like any object."""

from io import BytesIO

from matplotlib.figure import Figure

SCREEN_DPI = 100


class Picture(Figure):
    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        """Show the figure in a notebook. IPython's own hook for figures is only set once pyplot has been used."""
        buffer = BytesIO()
        self.savefig(buffer, format="png", dpi=2 * SCREEN_DPI)
        return buffer.getvalue(), {"width": round(self.get_figwidth() * SCREEN_DPI)}
