// The part of the page's address after #, such as `load?id=7`. It names a view and all that the view shows, so
// every view can be linked to, and Back works.

export function address(view, parameters = {}) {
  const query = String(new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)));
  return query ? `#${view}?${query}` : `#${view}`;
}

export function currentAddress() {
  const [, view, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { view, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

/** The present address, with some parameters changed. */
export function addressWith(changes) {
  const { view, parameters } = currentAddress();
  return address(view || "loads", { ...parameters, ...changes });
}

const TYPING_PAUSE = 250;

/** Keeps a form's fields in the address. A change goes back to the first page. Gives a function that fills the form. */
export function bindFilters(form, firstPage) {
  let timer;
  const apply = () => {
    clearTimeout(timer);
    timer = undefined;
    if (form.checkVisibility()) location.replace(addressWith({ ...Object.fromEntries(new FormData(form)), ...firstPage }));
  };
  form.oninput = ({ target }) => {
    if (target.type !== "search") return apply();
    clearTimeout(timer);
    timer = setTimeout(apply, TYPING_PAUSE);
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    apply();
  };
  return (parameters) => {
    // What is being typed is newer than the address.
    if (timer) return;
    for (const field of form.elements) {
      const value = parameters[field.name] ?? "";
      if (field.value !== value) field.value = value;
    }
  };
}
