// What the attempt viewer cannot do in CSS.

for (const comparison of document.querySelectorAll(".comparison")) {
  comparison.addEventListener("input", ({ target }) => {
    if (!(target instanceof HTMLInputElement && comparison instanceof HTMLElement)) return;
    if (target.type === "range") return comparison.style.setProperty("--split", `${target.value}%`);
    // A pasted link shows what its sender saw.
    const address = new URL(location.href);
    address.searchParams.set(target.name, target.value);
    address.hash = comparison.id;
    history.replaceState(null, "", address);
  });
}

const copy = document.querySelector("#copy-error");
if (copy instanceof HTMLElement && navigator.clipboard) {
  copy.hidden = false;
  copy.addEventListener("click", () => {
    const parts = Array.from(document.querySelectorAll("#error pre"), (part) => part.textContent);
    navigator.clipboard.writeText([...parts, location.href].join("\n\n")).then(
      () => (copy.textContent = "Copied"),
      () => (copy.textContent = "The browser refused"),
    );
  });
}

function openLinkedStep() {
  const step = document.getElementById(location.hash.slice(1))?.closest("details");
  if (step) step.open = true;
}
addEventListener("hashchange", openLinkedStep);
openLinkedStep();

export {};
