// Filters the browser's items. Without this script, the page lists them all.
const PAGE = 25;
const form = document.querySelector(".filters");

if (form) {
  const items = [...document.querySelectorAll(".item")];
  const texts = items.map((item) => item.textContent.toLowerCase());
  const more = document.getElementById("more");
  let most = PAGE;

  const update = () => {
    const words = form.elements.search.value.toLowerCase().split(/\s+/);
    const chosen = [...form.querySelectorAll("select")].filter((select) => select.value);
    let matches = 0;
    items.forEach((item, number) => {
      const isMatch =
        chosen.every((select) => item.dataset[select.name] === select.value) &&
        words.every((word) => texts[number].includes(word));
      item.hidden = !isMatch || ++matches > most;
    });
    form.elements.count.value = `${matches.toLocaleString("en")} found`;
    more.hidden = matches <= most;
  };

  form.addEventListener("submit", (event) => event.preventDefault());
  form.elements.search.oninput = form.onchange = () => {
    most = PAGE;
    update();
  };
  more.addEventListener("click", () => {
    most *= 4;
    update();
  });
  update();
}
