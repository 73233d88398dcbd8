// When the focused control is removed or disabled, a browser drops the focus to the top of the page.
// This hands it to the nearest region instead, and gives it back if the control is enabled again.

const REGIONS = "dialog, .panel, main";

export function keepFocusWithin(root) {
  let control = null;
  let regions = [];
  let holder = null;

  root.addEventListener("focusin", ({ target }) => {
    if (target === holder) return;
    [control, holder] = [target, null];
    regions = [];
    for (let each = target; (each = each.parentElement?.closest(REGIONS)); ) regions.push(each);
  });

  function restore() {
    if (!control || ![document.body, control, holder].includes(document.activeElement)) return;
    if (control.isConnected && !control.matches(":disabled")) {
      if (holder === document.activeElement) control.focus({ preventScroll: true });
      return;
    }
    holder = regions.find((each) => each.isConnected);
    holder?.setAttribute("tabindex", "-1");
    holder?.focus({ preventScroll: true });
  }
  new MutationObserver(restore).observe(root, { subtree: true, childList: true, attributeFilter: ["disabled"] });
}
