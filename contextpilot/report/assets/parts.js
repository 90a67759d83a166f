// The page's data: each part is deflated JSON in base64, unpacked when it is first needed.

async function unpack(name) {
  const packed = atob(document.getElementById(name).textContent);
  const stream = new Blob([bytesOf(packed)]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).json();
}

function bytesOf(text) {
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

const vocabularies = new Map();

async function vocabularyNamed(name) {
  if (!vocabularies.has(name)) {
    const { pieces, controls } = await unpack(name);
    vocabularies.set(name, { pieces, controls: new Set(controls) });
  }
  return vocabularies.get(name);
}
