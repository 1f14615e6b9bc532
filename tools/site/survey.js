// What a reader cannot see without scrolling sideways, and images that have no description.
async () => {
  document.querySelectorAll("main details").forEach(details => { details.open = true; });
  // Let the toggle and resize events arrive, and then the frame in which tables are fitted.
  await new Promise(done => setTimeout(done));
  await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
  const main = document.querySelector("main");
  const start = element => element.textContent.trim().replace(/\s+/g, " ").slice(0, 50);

  function isClipped(element) {
    const range = document.createRange();
    range.selectNodeContents(element);
    const right = range.getBoundingClientRect().right;
    if (right > main.getBoundingClientRect().right + 2) return true;
    for (let box = element; box !== main; box = box.parentElement) {
      const cuts = getComputedStyle(box).overflowX !== "visible";
      if (cuts && right > box.getBoundingClientRect().right + 2) return true;
    }
    return false;
  }

  const kinds = {formula: "math", text: "dt, dd", table: "table", code: "pre"};
  const problems = [];
  for (const [kind, selector] of Object.entries(main ? kinds : {})) {
    for (const element of [...main.querySelectorAll(selector)].filter(isClipped)) {
      problems.push(`clipped ${kind}: ${start(element)}`);
    }
  }
  for (const element of document.querySelectorAll("span.math:not(:has(math))")) {
    problems.push(`formula left as text: ${start(element)}`);
  }
  for (const image of [...document.images].filter(image => !image.alt.trim())) {
    problems.push(`no alt text: ${image.getAttribute("src").slice(0, 60)}`);
  }
  const extra = document.documentElement.scrollWidth - document.documentElement.clientWidth;
  if (extra > 1) problems.push(`the page is ${extra} pixels too wide`);
  return problems;
}
