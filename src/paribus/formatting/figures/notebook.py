"""A figure that draws in any notebook front end, and in a notebook that is exported to HTML."""

import plotly.graph_objects as go
import plotly.io as pio
lazy from IPython.display import display

# Plotly's default in Jupyter. It draws only with a JupyterLab extension, and nbconvert discards its output.
_EXTENSION_RENDERER = "plotly_mimetype"


class Figure(go.Figure):
    """A Plotly figure whose notebook output also holds self-contained HTML, unless another renderer is selected."""

    def show(self, *args: object, **kwargs: object) -> None:
        if args or "renderer" in kwargs or pio.renderers.default != _EXTENSION_RENDERER:
            return super().show(*args, **kwargs)
        bundle = self._repr_mimebundle_(**kwargs)
        bundle["text/html"] = self.to_html(full_html=False, include_plotlyjs=True, auto_play=False)
        return display(bundle, raw=True)

    def _ipython_display_(self) -> None:
        if pio.renderers.render_on_display and pio.renderers.default:
            self.show()
        else:
            super()._ipython_display_()
