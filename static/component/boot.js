/* global TokenView, element, trigger, props, watch -- Gradio runs this in a function with these arguments */
new TokenView(element.querySelector(".view"), { trigger, props, watch });
