import { recommender } from "../lib/api.js";
import { createCombobox } from "../lib/combobox.js";
import { formatCount } from "../lib/format.js";

/** A box that completes tags' names. */
export function createTagBox(options) {
  async function complete(prefix) {
    const { tags } = await recommender.CompleteTag({ prefix, pageSize: 7 });
    return tags.map((tag) => ({ value: tag.name, note: formatCount(tag.itemCount, "item") }));
  }
  return createCombobox({ complete, emptyMessage: "No tag begins so. Try another word.", maxlength: 200, ...options });
}
