"""The web app: Gradio hosts the page and its settings; the routes here do the work."""
