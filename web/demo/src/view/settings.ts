// Ties each field with `data-setting` to the setting that has its id.

import { onChange } from '../changes.js';
import { problemWith, type SettingName, setSetting, setting } from '../settings.js';
import { element, setText } from './dom.js';

function connect(field: HTMLInputElement): void {
  const name = field.id as SettingName;
  const problem = Object.assign(element('p', 'problem'), { id: `${name}-problem` });
  field.closest('.field')?.append(problem);
  field.setAttribute('aria-describedby', `${field.getAttribute('aria-describedby') ?? ''} ${problem.id}`.trim());
  field.oninput = () => setSetting(name, field.value);
  onChange(() => {
    if (field.value !== setting(name)) field.value = setting(name);
    const text = problemWith(name);
    setText(problem, text ? `${text}.` : '');
    field.ariaInvalid = String(text !== undefined);
  });
}

export function startSettings(): void {
  document.querySelectorAll<HTMLInputElement>('[data-setting]').forEach(connect);
}
