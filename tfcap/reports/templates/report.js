const [gallery, searchInput, orderSelect, countOutput, tooltip] = ["cards", "search", "order", "count", "tooltip"].map(
  (id) => document.getElementById(id),
);
const normalizeText = (text) => text.normalize("NFC").toLowerCase();
const cards = [...gallery.children].map((element, rank) => {
  const scores = [...element.querySelectorAll(".generated")].map((caption) => Number(caption.dataset.cider));
  const texts = [...element.querySelectorAll(".text")].map((node) => node.textContent);
  const sortKeys = { worst: rank, best: -rank, difference: Math.min(...scores) - Math.max(...scores) };
  return { element, sortKeys, text: normalizeText(texts.join("\n")) };
});

function filterCards() {
  const terms = normalizeText(searchInput.value).split(/\s+/);
  for (const card of cards) card.element.hidden = !terms.every((term) => card.text.includes(term));
  countOutput.value = `${cards.filter((card) => !card.element.hidden).length} of ${cards.length}`;
}

function sortCards() {
  cards.sort((a, b) => a.sortKeys[orderSelect.value] - b.sortKeys[orderSelect.value]);
  gallery.append(...cards.map((card) => card.element));
}

const attentionOverlay = document.createElement("canvas");
let selectedToken = null;

function selectToken(token) {
  selectedToken?.classList.remove("selected");
  attentionOverlay.remove();
  selectedToken = token;
  tooltip.hidden = !token;
  if (!token) return;
  token.classList.add("selected");
  showTooltip(token);
  if (token.dataset.map) showAttention(token);
}

function showTooltip(token) {
  const createLine = (text) => Object.assign(document.createElement("div"), { textContent: text });
  tooltip.replaceChildren(createLine(`Probability ${(100 * token.dataset.p).toFixed(1)}%`));
  const gains = token.dataset.gains?.split(" ").map(Number) ?? [];
  const maxGain = Math.max(1, ...gains.map(Math.abs));
  gains.forEach((gain, index) => {
    const bar = createLine("");
    bar.className = gain < 0 ? "bar negative" : "bar";
    bar.style.width = `${(100 * Math.abs(gain)) / maxGain}%`;
    const name = COMPONENT_NAMES[token.closest(".generated").dataset.run][index];
    tooltip.append(createLine(`${name}: ${gain < 0 ? "" : "+"}${gain.toFixed(2)}`), bar);
  });
  const maxLeft = document.documentElement.clientWidth - tooltip.offsetWidth - 8;
  tooltip.style.left = `${scrollX + Math.min(token.getBoundingClientRect().left, maxLeft)}px`;
  tooltip.style.top = `${scrollY + token.parentElement.getBoundingClientRect().bottom + 4}px`;
}

// One pixel per grid cell, darker for a lower weight. The browser interpolates when it scales the canvas.
function showAttention(token) {
  const weights = token.dataset.map.match(/../g).map((digits) => parseInt(digits, 16));
  attentionOverlay.width = attentionOverlay.height = Math.sqrt(weights.length);
  const pixels = Uint8ClampedArray.from(weights.flatMap((weight) => [0, 0, 0, 0.85 * (255 - weight)]));
  attentionOverlay.getContext("2d").putImageData(new ImageData(pixels, attentionOverlay.width), 0, 0);
  token.closest("article").querySelector(".frame div").append(attentionOverlay);
}

searchInput.addEventListener("input", filterCards);
orderSelect.addEventListener("change", sortCards);
document.addEventListener("pointerover", (event) => selectToken(event.target.closest("[data-p]")));
gallery.addEventListener("keydown", ({ key, target }) => {
  const step = { ArrowRight: 1, ArrowLeft: -1 }[key];
  const tokens = [...target.children];
  if (step) selectToken(tokens.at((tokens.indexOf(selectedToken) + step) % tokens.length));
});
filterCards();
sortCards();
