// purerec.js fills each <div data-purerec="BLOCK"> with product cards. docs/deploying.md is its manual.
(() => {
  "use strict";

  /**
   * @typedef {string[]} Spellings The ids that a page has for one item.
   * @typedef {{item_id: string, name: string} & Record<string, string | number | boolean | undefined>} Card
   * @typedef {{title?: string, items: Card[], slate?: string}} Filled
   * @typedef {{visitor: string | null, problems: string[], blocks: Filled[], page: string | null}} Answer
   * @typedef {{name: string, context: Spellings[], k?: number, where?: unknown}} Asked
   * @typedef {{key: string, context: Spellings[], slate?: string, undo?: () => void}} BlockState
   * @typedef {{consent?: boolean, customer?: string | null}} Command
   */

  const script = document.currentScript;
  const globals = /** @type {Record<string, any>} */ (/** @type {unknown} */ (window));
  if (!(script instanceof HTMLScriptElement) || globals.purerec?.started) return;
  const settings = script.dataset;
  const routes = new URL("v1/browser/", script.src);

  const STORAGE_KEY = "purerec";
  const SETTLE_MS = 50; // A router changes the address, the data and the markup in several steps.
  const TIMEOUT_MS = 4000;
  const SEEN_MS = 1000;
  const MAX_BLOCKS = 12;
  const MAX_EVENTS = 50;
  const MAX_ITEMS = 100;
  const MAX_SPELLINGS = 12;

  // Elements have classes and no list tags, so that a theme's rules for lists and links leave them alone.
  const STYLES = `
:where([data-purerec]:has(>.purerec)){flex-grow:1;place-self:stretch;min-width:min(100%,20rem)}
.purerec{margin:var(--purerec-margin,2rem) 0;padding:0;contain:inline-size;text-align:start}
.purerec .purerec-title{margin:0 0 .75em}
.purerec-list{--width:var(--purerec-width,min(11.5rem,42%));--gap:var(--purerec-gap,clamp(.75rem,2vw,1.25rem));
display:grid;grid-auto-flow:column;grid-auto-columns:var(--width);gap:1.5rem var(--gap);margin:-4px;padding:4px;
overflow-x:auto;scroll-snap-type:x proximity;scroll-padding:4px;scrollbar-width:none}
[data-layout=grid] .purerec-list{grid-auto-flow:row;grid-template-columns:repeat(auto-fill,minmax(var(--width),1fr))}
.purerec-item{display:grid;min-width:0;scroll-snap-align:start}
.purerec .purerec-card{display:flex;flex-direction:column;min-width:0;gap:.2em;
color:inherit;text-decoration:none;line-height:1.35;font-size:var(--purerec-font-size,.9375rem);
border-radius:var(--purerec-radius,.5rem)}
.purerec-card:not(:has(.purerec-picture)){gap:.6em;padding:1em;background:#8881}
.purerec-card span{line-height:inherit}
.purerec :is(a,button):focus-visible{outline:2px solid;outline-offset:2px}
.purerec-picture{position:relative;display:grid;place-items:center;aspect-ratio:var(--purerec-ratio,1);overflow:hidden;
margin-bottom:.45em;border-radius:inherit;background:#8881}
.purerec-picture:empty::after{content:attr(data-letter)/"";font-size:2.5em;opacity:.25}
.purerec .purerec-picture img{position:absolute;inset:0;width:100%;height:100%;max-width:none;margin:0;border:0;
object-fit:var(--purerec-fit,contain)}
.purerec-name{display:-webkit-box;-webkit-box-orient:vertical;-webkit-line-clamp:2;overflow:hidden;
overflow-wrap:anywhere}
a.purerec-card:hover .purerec-name{text-decoration:underline}
.purerec-price{margin-top:auto;font-weight:600}
.purerec-price s{margin-inline-start:.5em;font-weight:400;opacity:.8}
.purerec-row{position:relative}
.purerec .purerec-arrow{all:unset;position:absolute;top:30%;width:2.5rem;height:2.5rem;border-radius:50%;
background:#fff;color:#222;box-shadow:0 1px 6px #0004;cursor:pointer;inset-inline-start:.5rem}
.purerec .purerec-next{inset-inline:auto .5rem;scale:-1 1}
.purerec-arrow::after{content:"";position:absolute;inset:.95rem .8rem .95rem 1.1rem;border:solid;
border-width:0 0 2px 2px;rotate:45deg}
.purerec-arrow:dir(rtl){rotate:180deg}
.purerec .purerec-more{all:unset;outline:revert;display:block;margin:1.5rem auto 0;padding:.65em 1.5em;
border:1px solid;border-radius:var(--purerec-radius,.5rem);cursor:pointer}
.purerec .purerec-arrow[hidden]{display:none}
@media(hover:none){.purerec .purerec-arrow{display:none}}
@media(prefers-reduced-motion:no-preference){.purerec-list{scroll-behavior:smooth}
.purerec-picture img{transition:scale .25s}a.purerec-card:hover img{scale:1.04}}`;

  /** @param {unknown} problem */
  const warn = (problem) => console.warn("purerec:", problem);

  /**
   * Nothing that goes wrong here may become an error of the shop's page.
   * @template {unknown[]} Arguments
   * @param {(...given: Arguments) => unknown} work
   * @returns {(...given: Arguments) => Promise<void>}
   */
  const guarded =
    (work) =>
    async (...given) => {
      try {
        await work(...given);
      } catch (error) {
        warn(error);
      }
    };

  // Who the visitor is. An id is in storage only if there was consent, so finding one shows that there was.

  let customer = settings.customer || null;
  /** @type {string | null} */
  let visitor = null;
  let consent = settings.consent ? settings.consent === "granted" : storedVisitor() !== null;
  let identity = 0; // It rises whenever the page becomes someone else's.

  function storedVisitor() {
    try {
      return localStorage.getItem(STORAGE_KEY);
    } catch {
      return null; // Some browsers refuse storage. The id then lasts for the page.
    }
  }

  /** @param {string | null} id */
  function keepVisitor(id) {
    visitor = id;
    try {
      if (id && consent) localStorage.setItem(STORAGE_KEY, id);
      else localStorage.removeItem(STORAGE_KEY);
    } catch {}
  }

  /** @param {Command} command */
  function obey(command) {
    if (typeof command.consent === "boolean" && command.consent !== consent) {
      consent = command.consent;
      keepVisitor(null);
      identity++;
    }
    if (command.customer !== undefined && (command.customer || null) !== customer) {
      // A renewed token differs only in its last two parts.
      const [before, after] = [customer, command.customer].map((token) => token?.replace(/(\.[^.]*){2}$/, "") || "");
      customer = command.customer || null;
      if (before !== after) identity++;
    }
    schedule();
  }

  // What the page is about.

  /** @param {unknown[]} ids @returns {Spellings} */
  function spellings(ids) {
    const texts = ids.filter((id) => typeof id === "string" || typeof id === "number").map((id) => `${id}`.trim());
    return [...new Set(texts)].filter((id) => id && id.length <= 256).slice(0, MAX_SPELLINGS);
  }

  /** @param {any} value @returns {any[]} */
  const listed = (value) => [value ?? []].flat();

  const currentPath = () => location.pathname + (/^#[!/]/.test(location.hash) ? location.hash : "");

  let currency = settings.currency;
  let linkedData = { text: "", path: "", product: /** @type {Spellings} */ ([]) };

  /** The page's one product in its JSON-LD. A listing has several, and a router may leave an earlier page's behind. */
  function linkedProduct() {
    const texts = [...document.querySelectorAll('script[type="application/ld+json"]')].map((tag) => tag.textContent);
    if (texts.join() !== linkedData.text) {
      const nodes = texts.flatMap((text) => {
        try {
          return listed(JSON.parse(text.replace(/\s/g, " "))); // Themes often leave line breaks in descriptions.
        } catch {
          return [];
        }
      });
      const products = nodes
        .flatMap((node) => [node, ...listed(node?.["@graph"])])
        .flatMap((node) => [node, ...listed(node?.mainEntity)])
        .filter((node) => listed(node?.["@type"]).some((type) => /\bProduct(Group)?$/.test(type)));
      const own = products.filter((node) => !node.isVariantOf);
      const product = new Set(own.map((node) => node.name)).size > 1 ? [] : products;
      const parts = product.flatMap((node) => [node, ...listed(node.hasVariant)]);
      const offers = parts.flatMap((node) => listed(node?.offers));
      const ids = [...parts, ...offers].flatMap((node) => [node?.sku, node?.productID, node?.productGroupID]);
      const others = product.flatMap((node) => [node.mpn, node.gtin, node.gtin13]);
      const slug = product.length ? location.pathname.match(/([^/]+)\/?$/)?.[1] : null;
      currency ||= offers.find((offer) => offer?.priceCurrency)?.priceCurrency;
      linkedData = { text: texts.join(), path: currentPath(), product: spellings([...ids, ...others, slug]) };
    }
    return linkedData.path === currentPath() ? linkedData.product : [];
  }

  /** @type {object[]} */
  const events = [];
  /** @type {{event: string, items: Spellings[]} | null} What the data layer has said of the page since it was last looked at. */
  let heard = null;
  const readEntries = new WeakSet();
  const hookedLayers = new WeakSet();

  /** Take in what is new in GA4's data layer, whether it is filled for Tag Manager or by gtag(). */
  function readDataLayer() {
    const name = settings.layer || "dataLayer";
    globals[name] ||= [];
    const layer = globals[name];
    if (!Array.isArray(layer)) return;
    if (!hookedLayers.has(layer)) {
      hookedLayers.add(layer);
      const push = layer.push;
      layer.push = (/** @type {unknown[]} */ ...entries) => {
        schedule();
        return push.apply(layer, entries);
      };
    }
    for (const entry of layer) {
      if (Object(entry) !== entry || readEntries.has(entry)) continue;
      readEntries.add(entry);
      if (entry[0] === "consent") hearConsent(entry[1], entry[2]);
      else if (entry[0] === "event") hearEvent(entry[1], entry[2]);
      else hearEvent(entry.event, entry.ecommerce);
    }
  }

  /**
   * A default of "denied" comes on every page, before the visitor's own choice is loaded, so it withdraws nothing.
   * @param {string} step @param {any} choices
   */
  function hearConsent(step, choices) {
    const choice = choices?.personalization_storage ?? choices?.analytics_storage;
    if (choice && (step === "update" || (choice === "granted" && !choices.region && !settings.consent))) {
      obey({ consent: choice === "granted" });
    }
  }

  /** @param {string} name @param {any} details */
  function hearEvent(name, details) {
    if (!details?.items) return;
    const items = listed(details.items)
      .map((item) => spellings([item?.item_id, item?.id, item?.sku, item?.item_group_id]))
      .filter((ids) => ids.length)
      .slice(0, MAX_ITEMS);
    if (!items.length) return;
    currency ||= details.currency;
    if (["view_item", "view_cart", "begin_checkout", "purchase"].includes(name)) heard = { event: name, items };
    if (name === "view_item") events.push({ event: "view", items });
    if (name === "add_to_cart") events.push({ event: "cart", items });
    if (name === "purchase") events.push({ event: name, items, order_id: spellings([details.transaction_id])[0] });
  }

  /** @param {string} path */
  const newView = (path) => ({
    path,
    identity,
    id: Math.random().toString(36).slice(2),
    heard: /** @type {typeof heard} */ (null),
    reported: "",
    page: /** @type {string | null} */ (null),
  });
  let view = newView(currentPath());

  /** The items that blocks go with, unless they name their own. */
  function pageContext() {
    if (view.path !== currentPath()) view = newView(currentPath());
    if (view.identity !== identity) {
      // Someone who consents on a product's page has viewed that product.
      if (view.heard?.event === "view_item") events.push({ event: "view", items: view.heard.items });
      view = { ...newView(view.path), heard: view.heard };
    }
    view.heard = heard ?? view.heard;
    heard = null;
    const [product, items] = [linkedProduct(), view.heard?.items ?? []];
    if (!product.length) return items;
    if (view.reported !== product.join()) events.push({ event: "view", items: [product] });
    view.reported = product.join();
    return [spellings([...product.slice(0, MAX_SPELLINGS - 2), ...(items[0] ?? [])])];
  }

  // Talking to the service.

  /** @param {"page" | "events"} route @param {object} [asked] @returns {Promise<Answer>} */
  async function post(route, asked) {
    const askedAs = identity;
    const batch = [];
    for (let lines = 0; events.length && batch.length < MAX_EVENTS && lines <= MAX_ITEMS; ) {
      batch.push(events[0]);
      lines += /** @type {{items?: unknown[]}} */ (events.shift()).items?.length ?? 1;
    }
    const id = (consent && storedVisitor()) || visitor; // Another tab may have been given a new one.
    // A body of plain text needs no preflight.
    const response = await fetch(new URL(route, routes), {
      method: "POST",
      body: JSON.stringify({ visitor: id, customer, consent, view_id: view.id, events: batch, ...asked }),
      credentials: "omit",
      referrerPolicy: "strict-origin",
      keepalive: true,
      signal: AbortSignal.timeout(TIMEOUT_MS),
    }).catch((error) => {
      // A browser does not tell a script whether the service was down or refused the site.
      throw new Error(`${error}. Is the service up, and is ${location.origin} among its origins?`);
    });
    const answer = await response.json();
    if (!response.ok) throw new Error(answer.detail);
    if (askedAs === identity) keepVisitor(answer.visitor);
    answer.problems.forEach(warn);
    return answer;
  }

  /** For when the page may be about to close. */
  const sendEventsNow = guarded(async () => {
    readDataLayer();
    if (events.length) await post("events");
  });

  // Drawing cards. Text only ever goes into textContent, and an address only into a checked URL.

  /** @param {string} tag @param {string} [name] @param {(Node | string)[]} children */
  function element(tag, name, ...children) {
    const made = document.createElement(tag);
    if (name) made.className = name.replace(/\S+/g, "purerec-$&");
    made.append(...children);
    return made;
  }

  /** @param {Card} card @param {"url" | "image"} field */
  function address(card, field) {
    const given = settings[field]?.replace(/\{(\w+)\}/g, (_, name) =>
      name === field ? `${card[name] ?? ""}` : encodeURIComponent(card[name] ?? ""),
    );
    try {
      const url = new URL(`${given ?? card[field]}`, location.href);
      return (given ?? card[field]) && /^https?:$/.test(url.protocol) ? url.href : "";
    } catch {
      return "";
    }
  }

  /** @param {Card} card @param {string} field */
  function text(card, field) {
    const cell = card[field];
    if (field === "url" || field === "image") return address(card, field);
    if (typeof cell !== "number" || !/^(regular_)?price$/.test(field)) return `${cell ?? ""}`;
    const code = settings.currency || card.currency || currency;
    const language = document.documentElement.lang.replace("_", "-") || undefined;
    try {
      return cell.toLocaleString(language, { style: "currency", currency: `${code}` });
    } catch {
      return cell.toLocaleString(undefined, { minimumFractionDigits: 2, maximumFractionDigits: 2 });
    }
  }

  /** @param {Card} card @param {boolean} withPicture */
  function plainCard(card, withPicture) {
    const [url, image, price, regular] = ["url", "image", "price", "regular_price"].map((field) => text(card, field));
    const link = element(url ? "a" : "div", "card");
    if (url) link.setAttribute("href", url);
    else warn(`${card.item_id} has no link. Give the catalogue a url column, or the script tag a data-url.`);
    if (withPicture) {
      const frame = link.appendChild(element("span", "picture"));
      frame.dataset.letter = [...card.name][0];
      if (image) {
        const picture = Object.assign(new Image(), { alt: "", loading: "lazy", decoding: "async" });
        picture.addEventListener("error", () => picture.remove());
        frame.appendChild(picture).src = image;
      }
    }
    link.append(element("span", "name", card.name));
    if (price) link.append(element("span", "price", price, ...(regular ? [element("s", "", regular)] : [])));
    const item = element("div", "item", link);
    item.role = "listitem";
    return [item];
  }

  /** @param {Card} card @param {HTMLTemplateElement} template */
  function templateCard(card, template) {
    const copy = document.importNode(template.content, true);
    for (const part of copy.querySelectorAll("[data-field]")) {
      const field = part.getAttribute("data-field") ?? "";
      const value = text(card, field);
      if (part instanceof HTMLAnchorElement) {
        if (address(card, "url")) part.href = address(card, "url");
        if (field !== "url") part.textContent = value;
      } else if (!value || part.matches("script, style")) part.remove();
      else if (part instanceof HTMLImageElement) part.src = address(card, "image");
      else if (part instanceof HTMLInputElement) part.value = value;
      else part.textContent = value;
    }
    return [...copy.children];
  }

  /** @param {Filled} filled @param {HTMLTemplateElement | null} template */
  function cardsOf(filled, template) {
    const withPictures = filled.items.some((card) => address(card, "image"));
    return filled.items.flatMap((card) => {
      const parts = template ? templateCard(card, template) : plainCard(card, withPictures);
      const clicked = (/** @type {Event} */ event) => {
        const isControl = event.target instanceof Element && event.target.closest("a, button");
        if (!isControl || /** @type {MouseEvent} */ (event).button > 1) return;
        events.push({ event: "click", slate: filled.slate, item_id: card.item_id });
        sendEventsNow();
      };
      for (const part of parts) {
        part.setAttribute("data-item-id", card.item_id);
        for (const type of ["click", "auxclick"]) part.addEventListener(type, clicked, true);
      }
      return parts;
    });
  }

  /** Arrows are for a mouse. The keyboard scrolls the row by moving through its links. @param {HTMLElement} list */
  function withArrows(list) {
    const arrows = [-1, 1].map((step) => {
      const arrow = element("span", step < 0 ? "arrow" : "arrow next");
      const ahead = () => (getComputedStyle(list).direction === "rtl" ? -step : step);
      arrow.addEventListener("click", () => list.scrollBy(ahead() * list.clientWidth * 0.8, 0));
      return Object.assign(arrow, { hidden: true });
    });
    const update = () => {
      const scrolled = Math.abs(list.scrollLeft);
      arrows[0].hidden = scrolled < 8;
      arrows[1].hidden = scrolled + list.clientWidth > list.scrollWidth - 8;
    };
    list.addEventListener("scroll", update, { passive: true });
    list.addEventListener("focusin", (event) => {
      const card = /** @type {Element} */ (event.target);
      if (card.matches(":focus-visible")) card.scrollIntoView({ block: "nearest", inline: "nearest" });
    });
    new ResizeObserver(update).observe(list);
    return element("div", "row", list, ...arrows);
  }

  /** @type {CSSStyleSheet | undefined} */
  let sheet;

  /** A constructed sheet needs no exception in a content security policy. */
  function addStyles() {
    if (!sheet) {
      sheet = new CSSStyleSheet();
      sheet.replaceSync(STYLES);
    }
    if (!document.adoptedStyleSheets.includes(sheet)) document.adoptedStyleSheets.unshift(sheet);
  }

  /**
   * Returns what puts the block back as the shop wrote it.
   * @param {HTMLElement} block @param {Filled} filled @param {Asked} asked
   */
  function draw(block, filled, asked) {
    const [template, own, wasHidden] = [block.querySelector("template"), [...block.childNodes], block.hidden];
    const title = block.dataset.title ?? filled.title ?? "";
    const cards = cardsOf(filled, template);
    const list = Object.assign(element("div", "list"), { role: "list" });
    const section = Object.assign(element("section"), { className: "purerec", ariaLabel: title || filled.title });
    const place = (/** @type {Element[]} */ parts) => (template ? template.before(...parts) : list.append(...parts));
    place(cards);
    if (template) {
      for (const heading of block.querySelectorAll('[data-field="title"]')) heading.textContent = title;
    } else {
      addStyles();
      section.append(...(title ? [element("h2", "title", title)] : []), withArrows(list));
      block.replaceChildren(section);
    }
    const more = element("button", "more", block.dataset.more ?? "");
    const showMore = async () => {
      const next = (await ask([asked]))[0];
      const added = cardsOf(next, template);
      if (!more.isConnected) return;
      cards.push(...added);
      place(added);
      if (next.slate) events.push({ event: "seen", slate: next.slate });
      (added[0]?.matches("a") ? /** @type {HTMLElement} */ (added[0]) : added[0]?.querySelector("a"))?.focus();
      if (next.items.length < filled.items.length) more.remove();
    };
    more.setAttribute("type", "button");
    more.addEventListener("click", () => inTurn(showMore));
    if (block.dataset.more) (template ? block : section).append(more);
    block.hidden = false;
    return () => {
      for (const part of [...cards, more]) part.remove();
      if (section.parentNode === block) block.replaceChildren(...own);
      block.hidden = wasHidden;
    };
  }

  // Keeping the blocks in step with the page.

  /** @type {WeakMap<Element, BlockState>} */
  const states = new WeakMap();
  /** @type {WeakMap<Element, number>} */
  const seenTimers = new WeakMap();

  // A block is seen once it has been well inside the window for a second.
  const watcher = new IntersectionObserver(
    (entries) => {
      for (const { target, isIntersecting } of entries) {
        clearTimeout(seenTimers.get(target));
        if (isIntersecting) seenTimers.set(target, setTimeout(reportSeen, SEEN_MS, target));
      }
    },
    { rootMargin: "-48px 0px" },
  );

  /** @param {Element} block */
  function reportSeen(block) {
    const slate = states.get(block)?.slate;
    watcher.unobserve(block);
    if (document.hidden) return watcher.observe(block); // It reports again when the tab is shown.
    if (slate) events.push({ event: "seen", slate });
    schedule();
  }

  /** @param {Asked[]} blocks */
  async function ask(blocks) {
    const askedIn = view;
    try {
      const answer = await post("page", { blocks, page: askedIn.page });
      askedIn.page = answer.page;
      return answer.blocks;
    } catch (error) {
      warn(error);
      return blocks.map(() => /** @type {Filled} */ ({ items: [] }));
    }
  }

  /** @param {HTMLElement} block @param {Spellings[]} context @returns {Asked} */
  function askedOf(block, context) {
    const { purerec = "", item, items, k, where } = block.dataset;
    const own = (item ? [item] : items?.split(","))?.map((id) => spellings([id])).filter((ids) => ids.length);
    const size = Math.min(Math.max(Number.parseInt(k ?? "", 10), 1), 24) || undefined;
    const asked = { name: purerec.trim() || "for-you", context: (own ?? context).slice(0, MAX_ITEMS), k: size };
    try {
      return { ...asked, where: where ? JSON.parse(where) : undefined };
    } catch {
      warn(`data-where is not JSON: ${where}`);
      return { ...asked, name: "" };
    }
  }

  /** Whether the block must be filled again. A further id for the same product only helps one that is empty. */
  function isOutdated(/** @type {BlockState | undefined} */ state, /** @type {BlockState} */ wanted) {
    if (state?.key !== wanted.key) return true;
    const [before, now] = [state, wanted].map(({ context }) =>
      context.map((ids) => (state.slate ? ids[0] : ids)).join(),
    );
    return before !== now;
  }

  async function refresh() {
    readDataLayer();
    const context = pageContext();
    const all = [.../** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[data-purerec]"))];
    const due = all
      .map((block) => {
        const asked = askedOf(block, context);
        const key = JSON.stringify([view.id, asked.name, asked.k, asked.where]);
        return { block, asked, state: /** @type {BlockState} */ ({ key, context: asked.context }) };
      })
      .filter(({ block, asked, state }) => asked.name && isOutdated(states.get(block), state))
      .slice(0, MAX_BLOCKS);
    if (due.length === all.length) view.page = null;
    const [path, askedAs] = [currentPath(), identity];
    const answers = due.length ? await ask(due.map(({ asked }) => asked)) : [];
    if (path !== currentPath() || askedAs !== identity) return schedule();
    due.forEach(({ block, asked, state }, at) => {
      const { items, slate } = answers[at];
      states.get(block)?.undo?.();
      if (block.dataset.state && !states.has(block)) {
        // A router has restored a copy of the page, with the cards that it had then.
        for (const part of block.querySelectorAll("[data-item-id], .purerec, .purerec-more")) part.remove();
      }
      states.set(block, { ...state, slate, undo: items.length ? draw(block, answers[at], asked) : undefined });
      block.dataset.state = items.length ? "filled" : "empty";
      clearTimeout(seenTimers.get(block));
      watcher.unobserve(block);
      if (slate) watcher.observe(block);
      block.dispatchEvent(new CustomEvent("purerec", { bubbles: true, detail: { items } }));
    });
    if (due.length === MAX_BLOCKS) schedule();
    while (events.length) await post("events");
  }

  // One request is under way at a time, so that a new visitor is given one id and not several.
  let queue = Promise.resolve();
  let isScheduled = false;

  /** @param {() => Promise<void>} work */
  function inTurn(work) {
    queue = queue.then(guarded(work));
  }

  function schedule() {
    if (isScheduled || document.readyState === "loading" || globals.document.prerendering) return;
    isScheduled = true;
    const start = () => {
      isScheduled = false;
      return refresh();
    };
    setTimeout(inTurn, SETTLE_MS, start);
  }

  guarded(() => {
    const waiting = listed(globals.purerec);
    globals.purerec = { started: true, push: guarded(obey) };
    if (!consent) keepVisitor(null);
    for (const command of waiting) globals.purerec.push(command);
    const attributeFilter = ["data-purerec", "data-item", "data-items", "data-k", "data-where"];
    new MutationObserver(schedule).observe(document, { childList: true, subtree: true, attributeFilter });
    for (const type of ["DOMContentLoaded", "prerenderingchange"]) document.addEventListener(type, schedule);
    addEventListener("popstate", schedule);
    addEventListener("pagehide", sendEventsNow);
    globals.navigation?.addEventListener?.("currententrychange", schedule);
    schedule();
  })();
})();
