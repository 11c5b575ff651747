// Numbers are written as viz/render/formats.py writes them.
const RULED_OUT = -1e6;

/** Four decimals, or scientific notation where those would show nothing. */
export function probabilityText(logprob) {
  if (logprob === null) return "?";
  if (logprob <= RULED_OUT) return "0";
  if (logprob >= Math.log(1e-4)) return Math.exp(logprob).toFixed(4);
  // From the logarithm, as the number itself may be too small for a float.
  const exponent = Math.floor(logprob / Math.LN10);
  const mantissa = (10 ** (logprob / Math.LN10 - exponent)).toFixed(1);
  const written = (digits, power) => `${digits}e-${String(-power).padStart(2, "0")}`;
  return mantissa === "10.0" ? written("1.0", exponent + 1) : written(mantissa, exponent);
}

export function sampledText({ sampled, cutBy }) {
  if (cutBy) return `cut by ${cutBy}`;
  if (sampled === null) return "";
  return sampled ? probabilityText(Math.log(sampled)) : "<1e-300";
}

export function perplexityText({ perplexity, isLowerBound }) {
  if (perplexity === null) return "?";
  const digits = perplexity.toLocaleString("en", { minimumFractionDigits: 4, maximumFractionDigits: 4 });
  return isLowerBound ? `≥${digits}` : digits;
}

export const oneLine = (text) => text.replace(/\r?\n/g, "↵").replaceAll("\t", "⇥");
