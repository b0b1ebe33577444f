// Every figure is made in Python. This unpacks them, and connects the menu and the buttons.
const menu = document.querySelector("select");
const config = { responsive: true, displayModeBar: false, showTips: false };

async function draw(id) {
  const bytes = Uint8Array.from(atob(document.getElementById(id).textContent), (each) => each.charCodeAt(0));
  const figures = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  for (const [name, { data, layout }] of Object.entries(figures)) {
    document.getElementById(name).style.height = `${layout.height}px`;
    await Plotly.react(name, data, { ...layout, height: undefined }, config);
  }
  document.body.dataset.shown = id;
}

// One drawing at a time, so that the last choice is the one left on the page.
let drawing = draw("figures");

function showChoice() {
  drawing = drawing.then(() => document.body.dataset.shown === `figures-${menu.value}` || draw(`figures-${menu.value}`));
}

if (menu) {
  drawing.then(() =>
    document.getElementById("layers")?.on("plotly_click", ({ points }) => {
      menu.value = points[0].x;
      showChoice();
      document.getElementById("views").scrollIntoView({ behavior: "smooth" });
    }),
  );
  menu.onchange = showChoice;
  showChoice();
}

for (const button of document.querySelectorAll("button")) {
  button.onclick = () => {
    const [format, chart] = [button.value, document.getElementById(button.dataset.chart)];
    const filename = chart.id + (chart.closest("#views") ? `-${menu.name}-${menu.value}` : "");
    const size = { width: chart.clientWidth, height: chart.clientHeight, scale: format === "png" ? 3 : 1 };
    Plotly.downloadImage(chart, { format, filename, ...size });
  };
}
