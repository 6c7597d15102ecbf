-- Leaves off the page what only nbdev and nbval read.

function CodeBlock(block)
  block.text = block.text:gsub("^# NBVAL_[%u_]+\n", "")
  return block
end

function Div(cell)
  if cell.attributes["default_exp"] then
    return {}
  end
end

-- The notebooks in internals/ are not on the site, so a link to one becomes its words.
function Link(link)
  if link.target:match("internals/[%w_]+%.ipynb") then
    return link.content
  end
end
