// Gradio runs this as the body of a function, with `element` and `trigger` in scope.
import(new URL("tokenhue/static/app/main.js", document.baseURI).href).then(({ start }) =>
  start(element.querySelector(".tokenhue"), () => trigger("apply_settings")),
);
