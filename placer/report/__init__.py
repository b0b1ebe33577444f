"""Pictures: Plotly figures made from finished measurements, and the page that holds them."""
