const filters = document.getElementById("filters");
const chosen = (id) => document.getElementById(id)?.value ?? "";

function matches(card) {
  const words = `${card.dataset.id} ${card.querySelector(".text").textContent}`.toLowerCase();
  const wrong = [...card.querySelectorAll("[data-wrong]")].map((answer) => answer.dataset.wrong);
  return (
    words.includes(chosen("search").toLowerCase()) &&
    ["gold", "lang"].every((key) => !chosen(key) || card.dataset[key] === chosen(key)) &&
    (!chosen("wrong") || wrong.includes(chosen("wrong")))
  );
}

filters.addEventListener("submit", (event) => event.preventDefault());
filters.addEventListener("input", () => {
  for (const card of document.querySelectorAll("article")) card.hidden = !matches(card);
  document.getElementById("shown").value = `${document.querySelectorAll("article:not([hidden])").length} shown`;
});
for (const meme of document.querySelectorAll(".meme")) {
  meme.addEventListener("click", () => meme.setAttribute("aria-pressed", meme.getAttribute("aria-pressed") === "false"));
}
