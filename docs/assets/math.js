// The Markdown extension marks each equation, and MathJax typesets only those.
window.MathJax = { options: { ignoreHtmlClass: ".*|", processHtmlClass: "arithmatex" } };
