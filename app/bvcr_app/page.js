// A key presses the visible button that is named after it. A held key must not label a run of images.
document.addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea")) return;
  const button = document.getElementById(`key-${event.key.toLowerCase()}`);
  if (button?.offsetParent) button.click();
});

// Pasted images go where dropped ones do.
document.addEventListener("paste", (event) => {
  const upload = document.getElementById("upload");
  if (!event.clipboardData.files.length || !upload?.offsetParent) return;
  const input = upload.querySelector("input[type=file]");
  input.files = event.clipboardData.files;
  input.dispatchEvent(new Event("change", { bubbles: true }));
});
