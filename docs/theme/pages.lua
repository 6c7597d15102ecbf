-- Fits notebooks and plain Markdown to the site.

-- A Markdown page's first heading is its title.
function Pandoc(page)
  local first = page.blocks[1]
  if first and first.t == "Header" and first.level == 1 then
    page.meta.title = page.blocks:remove(1).content
  end
  return page
end

function CodeBlock(block)
  block.text = block.text:gsub("^# NBVAL_[%u_]+\n", "")
  return block
end

local function count_if_only_imports(code)
  local n = 0
  for line in code:gsub("%b()", ""):gmatch("[^\n]+") do
    if not (line:match("^import ") or line:match("^from %S+ import ")) then
      return 0
    end
    n = n + 1
  end
  return n
end

-- The cell that names the module is only for nbdev, and a long list of imports is folded.
function Div(cell)
  if cell.attributes["default_exp"] then
    return {}
  end
  local code = cell.classes:includes("cell") and cell.content[1]
  if code and code.t == "CodeBlock" and count_if_only_imports(code.text) > 3 then
    local label = cell.attributes["export"] and "The module's imports" or "The lesson's imports"
    local open = '<details class="imports"><summary>' .. label .. "</summary>"
    return { pandoc.RawBlock("html", open), cell, pandoc.RawBlock("html", "</details>") }
  end
end

-- The notebooks in internals/ are not on the site, so a link to one becomes its words.
function Link(link)
  if link.target:match("internals/[%w_]+%.ipynb") then
    return link.content
  end
end
