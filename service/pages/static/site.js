// What every page does: live forms, and buttons that send one request to the API.
import { enliven } from "./live.js";
import { attempt, send } from "./server.js";

document.querySelectorAll("form[data-live]").forEach(enliven);

for (const button of document.querySelectorAll("button[data-send]")) {
  const { method, send: address, body, confirm: question } = button.dataset;
  button.addEventListener("click", () => {
    if (!confirm(question)) return;
    attempt(button, document.getElementById("failure"), async () => {
      await send(method, address, body && JSON.parse(body));
      location.reload();
    });
  });
}
