// Every label that overlaps another or leaves its figure, and everything wider than the page.
() => {
  document.querySelectorAll("details").forEach((fold) => (fold.open = true));
  const faults = [];
  for (const svg of document.querySelectorAll("svg")) {
    const name = svg.closest("figure").id, frame = svg.getBoundingClientRect();
    const labels = [...svg.querySelectorAll("text")].map((text) => ({
      text: text.textContent,
      box: text.getBoundingClientRect(),
      isSlanted: /rotate\(-35/.test(text.getAttribute("transform")),
    }));
    labels.forEach(({ text, box, isSlanted }, i) => {
      const beyond = [frame.left - box.left, box.right - frame.right, frame.top - box.top, box.bottom - frame.bottom];
      if (Math.max(...beyond) > 1.5) faults.push(`${name}: "${text}" is cut off`);
      for (const other of labels.slice(0, i)) {
        const across = Math.min(box.right, other.box.right) - Math.max(box.left, other.box.left);
        const down = Math.min(box.bottom, other.box.bottom) - Math.max(box.top, other.box.top);
        // A box has room for accents above and tails below, which neighbouring lines share.
        if (across > 2.5 && down > 2.5 && !(isSlanted && other.isSlanted))
          faults.push(`${name}: "${text}" overlaps "${other.text}"`);
      }
    });
  }
  for (const part of [document.documentElement, ...document.querySelectorAll(".scroll")])
    if (part.scrollWidth > part.clientWidth + 1) faults.push(`too wide: ${part.innerText.slice(0, 60)}`);
  return faults;
}
