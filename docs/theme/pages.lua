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

local function folded(summary, content)
  local open = '<details class="folded"><summary>' .. summary .. "</summary>"
  return { pandoc.RawBlock("html", open), content, pandoc.RawBlock("html", "</details>") }
end

local function count_imports(code)
  local n = 0
  for line in code:gmatch("[^\n]+") do
    if line:match("^import ") or line:match("^from %S+ import ") then
      n = n + 1
    end
  end
  return n
end

-- The functions and classes that a cell defines, each with its source.
local function definitions(code)
  local found = pandoc.List()
  for line in code:gmatch("[^\n]*") do
    local name = line:match("^def ([%w_]+)") or line:match("^class ([%w_]+)")
    if name then
      found:insert({ name = name, source = "" })
    elseif #found > 0 then
      found[#found].source = found[#found].source .. line .. "\n"
    end
  end
  return found
end

local function has_sections(text)
  return text:match("\n +Args:\n") or text:match("\n +Attributes:\n") or text:match("\n +Example:\n")
end

local function is_folded_in_jupyter(cell)
  for _, value in pairs(cell.attributes) do
    if value:match('"source_hidden":true') then
      return true
    end
  end
  return false
end

-- A public name's docstring is in the reference, so a lesson shows its first line and a link.
local function exported(cell, code)
  local names, label = pandoc.List(), pandoc.Inlines({ pandoc.Span("in the package") })
  for _, each in ipairs(definitions(code.text)) do
    names:insert("<code>" .. each.name .. "</code>")
    if has_sections(each.source) then
      local target = "../docs/reference.md#" .. each.name
      label:insert(pandoc.Link(each.name .. " in the reference", target))
    end
  end
  code.text = code.text:gsub('"""(.-)"""', function(docstring)
    return has_sections(docstring) and '"""' .. docstring:match("[^\n]*") .. '"""'
  end)
  local heading = pandoc.Div(pandoc.Plain(label), { class = "exported" })
  if is_folded_in_jupyter(cell) then
    return { heading, table.unpack(folded(table.concat(names, ", "), cell)) }
  end
  return { heading, cell }
end

-- A wiped progress bar leaves a blank output, and columns must scroll where sentences wrap.
local function printed(output, text)
  if not text:match("%S") then
    return {}
  elseif text:match("█") or (text:match("\n") and text:match("%S  +%S")) then
    output.classes:insert("columns-kept")
    return output
  end
end

function Div(div)
  local code = div.content[1]
  if div.attributes["default_exp"] then
    return {} -- the cell that names the module is only for nbdev
  elseif code and code.t == "RawBlock" and code.text:match("Not solved yet") then
    local link = pandoc.Link("run the lesson", "index.ipynb#run-it")
    return pandoc.Div(pandoc.Plain({ "To have your answer checked, ", link, "." }), { class = "unsolved" })
  elseif not code or code.t ~= "CodeBlock" then
    return nil
  elseif div.classes:includes("cell-output") then
    return printed(div, code.text)
  elseif div.classes:includes("cell") and count_imports(code.text) > 3 then
    return folded(div.attributes["export"] and "The module's imports" or "The lesson's set-up", div)
  elseif div.attributes["export"] then
    return exported(div, code)
  end
end

-- The notebooks in internals/ are not on the site, so a link to one becomes its words.
function Link(link)
  if link.target:match("internals/[%w_]+%.ipynb") then
    return link.content
  end
end
