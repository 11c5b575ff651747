"""The web app, and the Gradio component that shows tokens."""
