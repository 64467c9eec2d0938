// The server shows this page in place of any other. So a reload opens the link that was asked for.

const input = document.querySelector("input");
const problem = document.querySelector("[role=alert]");

document.querySelector("form").addEventListener("submit", async event => {
  event.preventDefault();
  const token = input.value.trim().replace(/[^!-~]/g, "?");  // a header cannot hold other characters
  const reply = await fetch("sign-in", {method: "POST", headers: {Authorization: `Bearer ${token}`}}).catch(() => null);
  if (reply?.ok) {
    const link = new URL(location);
    link.searchParams.delete("token");
    history.replaceState(null, "", link);
    location.reload();
    return;
  }
  const refusal = await reply?.json().catch(() => null);
  problem.textContent = reply?.status === 401 ? "That is not the token." : refusal?.detail ?? "The server does not answer.";
  input.select();
});
