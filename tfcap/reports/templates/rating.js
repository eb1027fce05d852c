const getElement = (id) => document.getElementById(id);
const ratingButtons = [...getElement("scale").children];
const STORAGE_KEY = `tfcap-${STUDY}`;
const createState = () => ({ rater: "", ratings: ITEMS.map(() => null), index: 0 });
const loadState = () => JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? createState();

// The state is loaded before each update, so that a second tab of this page overwrites nothing.
function updateState(mutateState) {
  const state = loadState();
  mutateState(state);
  localStorage.setItem(STORAGE_KEY, JSON.stringify(state));
  renderState(state);
}

function renderState({ rater, ratings, index }) {
  const ratedCount = ratings.filter(Boolean).length;
  getElement("image").src = IMAGES[ITEMS[index].image];
  getElement("caption").textContent = ITEMS[index].caption;
  getElement("position").value = `${index + 1} of ${ITEMS.length}`;
  Object.assign(getElement("progress"), { max: ITEMS.length, value: ratedCount });
  if (getElement("rater").value !== rater) getElement("rater").value = rater;
  ratingButtons.forEach((button, offset) => (button.ariaPressed = ratings[index] === offset + 1));
  getElement("notice").textContent = ratedCount === ITEMS.length ? "All are rated. Save, and send the file back." : "";
}

function moveIndex(step) {
  updateState((state) => (state.index = Math.min(Math.max(state.index + step, 0), ITEMS.length - 1)));
}

function setRating(rating) {
  updateState((state) => {
    state.ratings[state.index] = rating;
    const firstUnrated = state.ratings.indexOf(null);
    if (state.index < ITEMS.length - 1) state.index++;
    else if (firstUnrated >= 0) state.index = firstUnrated;
  });
}

function saveRatings() {
  const { rater, ratings } = loadState();
  if (!rater.trim()) {
    getElement("notice").textContent = "Enter your name first, and press Enter.";
    getElement("rater").focus();
    return;
  }
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([JSON.stringify({ study: STUDY, rater, ratings })]));
  link.download = `ratings-${rater.trim()}.json`;
  link.click();
}

ratingButtons.forEach((button, offset) => (button.onclick = () => setRating(offset + 1)));
getElement("previous").onclick = () => moveIndex(-1);
getElement("next").onclick = () => moveIndex(1);
getElement("save").onclick = saveRatings;
getElement("restart").onclick = () =>
  confirm("Delete the name and the ratings in this browser?") &&
  updateState((state) => Object.assign(state, createState()));
getElement("rater").oninput = ({ target }) => updateState((state) => (state.rater = target.value));
addEventListener("storage", () => renderState(loadState()));

const SHORTCUTS = { arrowleft: getElement("previous"), arrowright: getElement("next"), s: getElement("save") };

document.onkeydown = (event) => {
  if (event.target === getElement("rater")) {
    if (event.key === "Enter" && !event.isComposing) event.target.blur();
    return;
  }
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  // On some keyboard layouts, a digit needs Shift.
  const digit = Number(event.code.match(/^Digit(\d)$/)?.[1] ?? event.key);
  const button = ratingButtons[digit - 1] ?? SHORTCUTS[event.key.toLowerCase()];
  if (button) {
    event.preventDefault();
    button.click();
  }
};

// The first update clears this notice, unless localStorage throws.
getElement("notice").textContent = "This browser blocks local storage. Allow it, or use another browser.";
updateState(() => {});
