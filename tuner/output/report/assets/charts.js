// Draws the figures. Plotly reads its labels as markup, so what users wrote goes into a tip of our own.
"use strict";

const tip = document.getElementById("tip");
const variable = (name) => getComputedStyle(document.body).getPropertyValue(name).trim();

function showTip({ points, event }) {
  const trial = data.trials[points[0].customdata];
  tip.replaceChildren(titleOf(trial), pairs([...figuresOf(trial).slice(0, 2), ...configOf(trial).slice(0, data.varying)]));
  tip.hidden = false;
  const left = event.clientX + 16 + tip.offsetWidth < innerWidth ? event.clientX + 16 : event.clientX - 16 - tip.offsetWidth;
  tip.style.left = `${Math.max(0, left)}px`;
  tip.style.top = `${Math.max(0, Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 8))}px`;
}

async function drawChart(place) {
  const withColours = (key, value) => (key.endsWith("color") ? variable(value) : value);
  const figure = JSON.parse(place.nextElementSibling.textContent, withColours);
  const axis = (own) => ({
    ...own,
    title: { ...own.title, standoff: 8 },
    gridcolor: variable("--grid"),
    linecolor: variable("--line"),
    zeroline: false,
    automargin: true,
    tickformat: ",~r",
    nticks: 8,
  });
  const layout = {
    ...figure.layout,
    xaxis: axis(figure.layout.xaxis),
    yaxis: axis(figure.layout.yaxis),
    font: { family: variable("font-family"), size: 12, color: variable("--muted") },
    margin: { t: 20, r: 14, b: 40, l: 50 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    hovermode: "closest",
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom", // a finger must still scroll the page
  };
  await Plotly.newPlot(place, figure.data, layout, { displayModeBar: false, responsive: true });
  place.on("plotly_hover", showTip);
  place.on("plotly_unhover", () => { tip.hidden = true; });
  place.on("plotly_click", ({ points }) => {
    tip.hidden = true;
    setTimeout(openTrial, 50, points[0].customdata); // after the click that ends a tap, which would close it again
  });
}

async function drawCharts() {
  for (const place of document.querySelectorAll(".chart")) {
    await drawChart(place);
    await new Promise((resume) => setTimeout(resume)); // the page stays alive under thousands of points
  }
}

drawCharts();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);
